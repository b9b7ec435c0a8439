//! Checks a module's image before the driver sees it. The driver takes no length, so it would
//! read past the end of a truncated one.

use crate::error::{Error, Result};
use crate::track::Globals;

pub(super) const ELF: &[u8] = b"\x7fELF";
pub(super) const FATBIN: &[u8] = &[0x50, 0xed, 0x55, 0xba];

/// The types of section that have a size but take no room in the file: ELF's `SHT_NOBITS`, and those
/// that a relocatable cubin has for uninitialised global, shared and reserved shared memory.
const SECTIONS_WITHOUT_BYTES: [usize; 4] = [8, 0x7000_0007, 0x7000_000a, 0x7000_0015];

/// The largest image that is taken.
pub(super) const MOST_BYTES: usize = 2 << 30;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Ptx,
    Cubin,
    Fatbin,
}

pub(super) struct Image {
    pub(super) format: Format,
    /// Aligned, and followed by a NUL.
    words: Vec<u64>,
    pub(super) len: usize,
    pub(super) globals: Globals,
    /// What it holds, in words.
    pub(super) contents: String,
}

/// A little-endian number of `len` bytes.
pub(super) fn number(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    let digits = bytes.get(at..)?.get(..len)?;
    digits.iter().rev().fold(0_u64, |sum, byte| sum << 8 | u64::from(*byte)).try_into().ok()
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

impl Image {
    #[track_caller]
    pub(super) fn new(given: &[u8]) -> Result<Self> {
        let with_line_feeds;
        let mut bytes = given;
        if bytes.len() > MOST_BYTES {
            return Err(Error::invalid(format!(
                "the image has {} bytes, which is more than 2 GiB",
                bytes.len()
            )));
        }
        let (format, found) = if bytes.starts_with(ELF) {
            (Format::Cubin, cubin(bytes))
        } else if bytes.starts_with(FATBIN) {
            (Format::Fatbin, fatbin(bytes))
        } else {
            let Ok(text) = str::from_utf8(bytes) else {
                return Err(Error::invalid("the image is not a cubin, a fatbin, or PTX in UTF-8"));
            };
            let mut text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
            if text.contains('\0') {
                return Err(Error::invalid(
                    "the PTX contains a NUL, where the driver would stop reading",
                ));
            }
            if !text.contains(".version") || text.as_bytes().starts_with(ELF) {
                return Err(Error::invalid(
                    "the text has no `.version`, so it is not PTX; compile CUDA C++ with nvcc or NVRTC \
                     first, and load a path with `Module::from_file`",
                ));
            }
            // The driver does not take a lone carriage return for the end of a line.
            if !text.contains('\n') {
                with_line_feeds = text.replace('\r', "\n");
                text = &with_line_feeds;
            }
            bytes = text.as_bytes();
            (Format::Ptx, Some(ptx(text)))
        };
        let Some((globals, contents)) = found else {
            return Err(Error::invalid(format!(
                "the binary image is truncated or damaged: it has {} bytes",
                bytes.len()
            )));
        };
        let mut words = vec![0; bytes.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Ok(Self { format, words, len: bytes.len(), globals, contents })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len]
    }

    pub(super) fn as_ptr(&self) -> *const std::ffi::c_void {
        self.words.as_ptr().cast()
    }
}

fn ptx(text: &str) -> (Globals, String) {
    let value = |directive: &str| {
        text.lines().find_map(|line| line.trim().strip_prefix(directive)).unwrap_or("?").trim()
    };
    (Globals::of_ptx(text), format!("PTX {} for {}", value(".version"), value(".target")))
}

/// Both of its tables, and all that they point to, must lie inside it.
fn cubin(bytes: &[u8]) -> Option<(Globals, String)> {
    // It has 64-bit fields, little end first, and its sections' names are in one of them.
    let (names, sections) = (number(bytes, 0x3e, 2)?, number(bytes, 0x3c, 2)?);
    (bytes[4..6] == [2, 1] && names < sections).then_some(())?;
    // For each table: where the header has its start and its shape, and where an entry has its extent.
    for (start, shape, offset, size, is_sections) in
        [(0x20, 0x36, 8, 32, false), (0x28, 0x3a, 24, 32, true)]
    {
        let (stride, count) = (number(bytes, shape, 2)?, number(bytes, shape + 2, 2)?);
        let table = bytes.get(number(bytes, start, 8)?..)?.get(..stride * count)?;
        for entry in table.chunks(stride.max(1)) {
            if !is_sections || !SECTIONS_WITHOUT_BYTES.contains(&number(entry, 4, 4)?) {
                bytes.get(number(entry, offset, 8)?..)?.get(..number(entry, size, 8)?)?;
            }
        }
    }
    // The architecture moved up one byte in version 8 of the format.
    let architecture = number(bytes, 0x30 + usize::from(number(bytes, 8, 1)? >= 8), 1)?;
    let globals =
        match [&b".nv.global"[..], b".nv.constant3"].map(|section| contains(bytes, section)) {
            [true, _] => Globals::Mutable,
            [_, true] => Globals::Constant,
            _ => Globals::None,
        };
    Some((globals, format!("machine code for sm_{architecture}")))
}

/// Returns the header and the payload of each entry of a fatbin.
pub(super) fn fatbin_entries(bytes: &[u8]) -> Option<Vec<[&[u8]; 2]>> {
    let mut rest = bytes.get(number(bytes, 6, 2)?..)?.get(..number(bytes, 8, 8)?)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (header, after) = rest.split_at_checked(number(rest, 4, 4)?)?;
        let (payload, after) = after.split_at_checked(number(header, 8, 8)?)?;
        entries.push([header, payload]);
        rest = after;
    }
    Some(entries)
}

/// Only a compressed entry of a fatbin states the size that it expands to.
pub(super) fn is_plain(header: &[u8]) -> bool {
    number(header, 56, 8) == Some(0)
}

/// The driver may choose any entry, so the kernels are taken to do what those of any entry can.
fn fatbin(bytes: &[u8]) -> Option<(Globals, String)> {
    const PTX_ENTRY: usize = 1;
    let (mut globals, mut names) = (Globals::None, Vec::new());
    for [header, payload] in fatbin_entries(bytes)? {
        let is_ptx = number(header, 0, 2)? == PTX_ENTRY;
        names.push(format!("{}_{}", if is_ptx { "compute" } else { "sm" }, number(header, 28, 4)?));
        globals = globals.max(match str::from_utf8(payload) {
            _ if payload.starts_with(ELF) => cubin(payload)?.0,
            Ok(text) if is_ptx && is_plain(header) && text.contains(".version") => {
                Globals::of_ptx(text)
            }
            // Nothing is known of compressed code, or of the compiler's intermediate form.
            _ => Globals::Mutable,
        });
    }
    Some((globals, format!("code for {}", names.join(", "))))
}

#[cfg(test)]
mod tests;
