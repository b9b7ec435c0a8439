//! Reads the sizes of kernels' parameters from an image, for drivers that cannot be asked for them.
//!
//! `cuFuncGetParamInfo` came with CUDA 12.4. The R535 driver lacks it, and runs CUDA 12 programs.

use std::collections::BTreeMap;

use super::image::{ELF, FATBIN, Image, fatbin_entries, is_plain, number};

/// The size of each parameter of each kernel, by the kernel's symbol.
pub(crate) type Parameters = BTreeMap<String, Box<[usize]>>;

/// Returns what these images declare, or `None` if the driver can tell.
pub(super) fn for_old_driver(images: &[Image]) -> Option<Parameters> {
    let is_old = cuda_sys::driver::TABLE.require("cuFuncGetParamInfo").is_err();
    is_old.then(|| images.iter().flat_map(|image| of_image(image.bytes())).collect())
}

/// Leaves out any kernel that cannot be read, such as one in compressed code.
pub(super) fn of_image(bytes: &[u8]) -> Parameters {
    if !bytes.starts_with(FATBIN) {
        return of_code(bytes);
    }
    let entries = fatbin_entries(bytes).unwrap_or_default().into_iter();
    entries.filter(|[header, _]| is_plain(header)).flat_map(|[_, code]| of_code(code)).collect()
}

fn of_code(bytes: &[u8]) -> Parameters {
    if bytes.starts_with(ELF) {
        of_cubin(bytes).unwrap_or_default()
    } else {
        of_ptx(&String::from_utf8_lossy(bytes))
    }
}

fn of_ptx(text: &str) -> Parameters {
    let (mut code, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('/') {
        let end =
            [("/", "\n"), ("*", "*/")].into_iter().find(|(start, _)| after.starts_with(start));
        rest = end.map_or(after, |(_, end)| after[1..].split_once(end).unwrap_or_default().1);
        code.extend([before, " "]);
    }
    let entry = |text: &str| {
        let head = text.split(['{', ';', ')']).next()?;
        let (name, list) = head.split_once('(').unwrap_or((head, ""));
        let sizes = list.split(',').filter(|one| !one.trim().is_empty()).map(size_in_ptx);
        Some((name.split_whitespace().next()?.into(), sizes.collect::<Option<_>>()?))
    };
    (code + rest).split(".entry").skip(1).filter_map(entry).collect()
}

/// Takes a declaration such as `.param .align 8 .b8 name[24]`.
fn size_in_ptx(declaration: &str) -> Option<usize> {
    let bits = declaration.split('.').skip(1).find_map(|word| {
        word.split_whitespace().next()?.strip_prefix(['b', 'u', 's', 'f'])?.parse::<usize>().ok()
    })?;
    let count = declaration.split(['[', ']']).nth(1).unwrap_or("1").trim().parse().ok()?;
    (bits / 8).checked_mul(count)
}

/// Each function has a section of attributes, which is named after it.
fn of_cubin(bytes: &[u8]) -> Option<Parameters> {
    let (stride, count) = (number(bytes, 0x3a, 2)?, number(bytes, 0x3c, 2)?);
    let header = |index: usize| bytes.get(number(bytes, 0x28, 8)?..)?.get(index * stride..);
    let contents = |header| bytes.get(number(header, 24, 8)?..)?.get(..number(header, 32, 8)?);
    let names = contents(header(number(bytes, 0x3e, 2)?)?)?;
    let function = |header| {
        let name = names.get(number(header, 0, 4)?..)?.strip_prefix(b".nv.info.")?;
        let name = String::from_utf8_lossy(name.split(|byte| *byte == 0).next()?);
        Some((name.into(), sizes_in_attributes(contents(header)?)?))
    };
    Some((0..count).filter_map(header).filter_map(function).collect())
}

/// An attribute has a byte for its format, one for its kind, and a 16-bit value or length.
fn sizes_in_attributes(mut rest: &[u8]) -> Option<Box<[usize]>> {
    const HAS_LENGTH: usize = 4;
    const PARAMETER: usize = 0x17;
    /// For kernels with more than 4 KiB of parameters.
    const LARGE_PARAMETER: usize = 0x45;
    let mut sizes = BTreeMap::new();
    while !rest.is_empty() {
        let size = match number(rest, 1, 1)? {
            PARAMETER => Some(number(rest, 12, 4)? >> 18),
            LARGE_PARAMETER => Some(number(rest, 12, 2)?),
            _ => None,
        };
        sizes.extend(number(rest, 8, 2).zip(size));
        let len = if number(rest, 0, 1)? == HAS_LENGTH { number(rest, 2, 2)? } else { 0 };
        rest = rest.get(4 + len..)?;
    }
    Some(sizes.into_values().collect())
}
