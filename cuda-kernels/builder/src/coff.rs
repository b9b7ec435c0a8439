//! Renames the symbols of a Windows object, since MSVC comes with no objcopy.

use object::{FileKind, Object, ObjectSymbol};

use crate::Result;

/// Returns the object with each global symbol for which `new_name` has a name renamed.
///
/// The file ends with a table of symbols and then one of strings, which starts with its own length.
/// The new names are added to the strings, so nothing moves.
pub(crate) fn rename(bytes: &[u8], new_name: impl Fn(&str) -> Option<String>) -> Result<Vec<u8>> {
    let file = object::File::parse(bytes)?;
    let (field, record) =
        if FileKind::parse(bytes)? == FileKind::CoffBig { (48, 20) } else { (8, 18) };
    let number = |at: usize| bytes[at..][..4].try_into().map(|n| u32::from_le_bytes(n) as usize);
    let symbols = number(field)?;
    let strings = symbols + number(field + 4)? * record;

    let mut renamed = bytes.to_vec();
    for symbol in file.symbols().filter(ObjectSymbol::is_global) {
        let Some(name) = new_name(symbol.name()?) else { continue };
        // Four zeros say that the rest of the name's field is an offset among the strings.
        let offset = ((renamed.len() - strings) as u64) << 32;
        renamed[symbols + symbol.index().0 * record..][..8].copy_from_slice(&offset.to_le_bytes());
        renamed.extend(name.bytes().chain([0]));
    }
    let len = u32::try_from(renamed.len() - strings)?;
    renamed[strings..][..4].copy_from_slice(&len.to_le_bytes());
    Ok(renamed)
}
