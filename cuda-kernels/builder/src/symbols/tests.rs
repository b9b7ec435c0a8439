//! An object as MSVC writes it. Those of GCC are tested by building crates.

use object::write::{self, Comdat, SymbolSection};
use object::{Architecture, Endianness, SectionKind, SymbolFlags, SymbolScope};

use super::*;

/// MSVC gives each function a section of its own, whose kind says whether it may be merged.
fn object_with(functions: &[(&str, Option<ComdatKind>)]) -> Vec<u8> {
    let mut file = write::Object::new(BinaryFormat::Coff, Architecture::X86_64, Endianness::Little);
    for (name, kind) in functions {
        let section =
            kind.map(|_| file.add_section(Vec::new(), b".text$mn".into(), SectionKind::Text));
        section.inspect(|section| _ = file.section_symbol(*section));
        let symbol = file.add_symbol(write::Symbol {
            name: name.as_bytes().into(),
            value: 0,
            size: 0,
            kind: SymbolKind::Text,
            scope: SymbolScope::Linkage,
            weak: false,
            section: section.map_or(SymbolSection::Undefined, SymbolSection::Section),
            flags: SymbolFlags::None,
        });
        if let Some((kind, section)) = kind.zip(section) {
            file.append_section_data(section, &[0xc3], 1);
            file.add_comdat(Comdat { kind, symbol, sections: vec![section] });
        }
    }
    file.write().unwrap()
}

#[test]
fn a_windows_object_gets_names_of_its_own_and_keeps_those_of_the_c_library() {
    let folder = tempfile::tempdir().unwrap();
    let unit = Unit { name: "unit".into(), code: folder.path().join("code.o"), ..Unit::default() };
    let functions = [
        ("run", Some(ComdatKind::NoDuplicates)),
        ("??$twice@H@@YAHH@Z", Some(ComdatKind::Any)),
        ("printf", Some(ComdatKind::Any)),
        ("cudaLaunchKernel", None),
        ("malloc", None),
    ];
    fs::write(&unit.code, object_with(&functions)).unwrap();
    assert_eq!(c_functions(&unit.code).unwrap(), ["run".into()].into());

    let units = [unit];
    let renamed = Symbols::read("build", &units).unwrap().rename(0, &|| Err("no objcopy".into()));
    let bytes = fs::read(renamed.unwrap()).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let globals = file.symbols().filter(ObjectSymbol::is_global);
    assert_eq!(
        Vec::from_iter(globals.map(|symbol| symbol.name().unwrap())),
        ["unit_own_run", "??$twice@H@@YAHH@Z.build", "printf", "build_cudaLaunchKernel", "malloc"]
    );
}
