//! NVRTC's disk cache. No image is loaded here, so a damaged one could never reach a GPU.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use cuda_safe::nvrtc::{Cache, Program};
use cuda_safe::{Device, Result};
use cuda_tests::gpu;

const SOURCE: &str = "#include \"amount.h\"
    template <typename T> __global__ void add(T *x) { *x += AMOUNT; }";

fn program(amount: usize) -> Program {
    Program::new(SOURCE).header("amount.h", format!("#define AMOUNT {amount}")).instance("add<int>")
}

fn is_hit(program: Program, cache: &Cache) -> bool {
    program.cache(cache).compile_ptx(Device::new(0).unwrap()).unwrap().is_from_cache()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn an_entry_is_used_only_for_the_same_inputs() -> Result<()> {
    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let (cache, device) = (Cache::new(folder.path().join("new/folder"))?, gpu.ctx.device());
    let [first, again] = [(); 2].map(|()| program(1).cache(&cache).compile_ptx(device).unwrap());
    assert!(
        !first.is_from_cache() && again.is_from_cache() && first.as_bytes() == again.as_bytes()
    );
    assert_eq!(first.symbol("add<int>")?, again.symbol("add<int>")?);

    let others = [
        program(2),
        program(1).flag("--use_fast_math"),
        program(1).define("UNUSED", None),
        program(1).instance("add<float>"),
        Program::new("__global__ void other() {}"),
    ];
    assert!(others.into_iter().all(|other| !is_hit(other, &cache)));
    assert!(!program(1).cache(&cache).compile_cubin(device)?.is_from_cache());
    Ok(())
}

#[test]
fn a_header_on_disk_is_part_of_the_key() -> Result<()> {
    let (_gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let cache = Cache::new(folder.path().join("cache"))?;
    let from_disk = || Program::new(SOURCE).flag(format!("-I{}", folder.path().display()));
    fs::write(folder.path().join("amount.h"), "#include <deeper.h>").unwrap();
    for amount in [1, 2] {
        fs::write(folder.path().join("deeper.h"), format!("#define AMOUNT {amount}")).unwrap();
        assert!(!is_hit(from_disk(), &cache) && is_hit(from_disk(), &cache));
    }
    Ok(())
}

#[test]
fn a_damaged_entry_is_compiled_again() -> Result<()> {
    let (_gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let cache = Cache::new(folder.path())?;
    is_hit(program(2), &cache);
    let file = entries(folder.path()).remove(0);
    let of_another = fs::read(&file).unwrap();
    fs::remove_file(file).unwrap();

    is_hit(program(1), &cache);
    let file = entries(folder.path()).remove(0);
    let whole = fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [Vec::new(), whole[..whole.len() - 1].to_vec(), flipped, of_another] {
        fs::write(&file, damaged).unwrap();
        assert!(!is_hit(program(1), &cache) && is_hit(program(1), &cache));
    }
    assert!(Cache::new(&file).unwrap_err().to_string().contains("keep a cache in"));
    Ok(())
}

#[test]
fn racing_writers_keep_to_the_bound_and_leave_other_files_alone() -> Result<()> {
    let (gpu, folder) = (gpu(), tempfile::tempdir().unwrap());
    let total =
        || entries(folder.path()).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    is_hit(program(100), &Cache::new(folder.path())?);
    let (bound, device) = (total() * 5 / 2, gpu.ctx.device());
    fs::write(folder.path().join("notes.nvrtc"), "").unwrap();
    // Caches share nothing but the folder, so these threads race as processes would.
    let writer = || {
        let cache = Cache::new(folder.path()).unwrap().max_bytes(bound);
        for amount in 100..106 {
            let compiled = program(amount).cache(&cache).compile_ptx(device).unwrap();
            assert!(String::from_utf8_lossy(compiled.as_bytes()).contains(&format!(", {amount};")));
        }
    };
    thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(writer)));
    assert!((1..=bound).contains(&total()) && folder.path().join("notes.nvrtc").exists());

    let cache = Cache::new(folder.path())?.max_bytes(bound);
    let hits = [200, 201, 200, 202, 200, 201].map(|amount| is_hit(program(amount), &cache));
    assert_eq!(hits, [false, false, true, false, true, false], "the least recently used should go");
    Ok(())
}
