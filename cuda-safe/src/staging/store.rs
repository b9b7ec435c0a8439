//! The host's half of a staged copy.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

/// Copies `src` into `dst`, which has the same length.
///
/// An ordinary store first reads the line that it overwrites. With `bypass_cache` that read is
/// saved, which pays when `dst` is too large to stay in the cache anyway.
pub(super) fn copy(src: &[u8], dst: &mut [MaybeUninit<u8>], bypass_cache: bool) {
    assert_eq!(src.len(), dst.len());
    if bypass_cache && cfg!(target_arch = "x86_64") {
        #[cfg(target_arch = "x86_64")]
        return copy_non_temporal(src, dst);
    }
    // SAFETY: the lengths are equal, and a shared and an exclusive borrow cannot overlap.
    unsafe { ptr::copy_nonoverlapping(src.as_ptr(), dst.as_mut_ptr().cast(), src.len()) }
}

#[cfg(target_arch = "x86_64")]
fn copy_non_temporal(src: &[u8], dst: &mut [MaybeUninit<u8>]) {
    const LINE: usize = 64;
    let head = dst.as_ptr().align_offset(LINE).min(src.len());
    let tail = head + (src.len() - head) / LINE * LINE;
    copy(&src[..head], &mut dst[..head], false);
    copy(&src[tail..], &mut dst[tail..], false);
    if head == tail {
        return;
    }
    // In assembly, so that it is as fast in a debug build.
    // SAFETY: `head..tail` is a whole number of lines, aligned in `dst` and inside both slices.
    // Every x86-64 has SSE2, and the fence orders the stores before whatever follows.
    unsafe {
        std::arch::asm!(
            "2:",
            "movdqu {a}, [{src}]",
            "movdqu {b}, [{src} + 16]",
            "movdqu {c}, [{src} + 32]",
            "movdqu {d}, [{src} + 48]",
            "movntdq [{dst}], {a}",
            "movntdq [{dst} + 16], {b}",
            "movntdq [{dst} + 32], {c}",
            "movntdq [{dst} + 48], {d}",
            "add {src}, 64",
            "add {dst}, 64",
            "sub {left}, 64",
            "jnz 2b",
            "sfence",
            src = inout(reg) src[head..].as_ptr() => _,
            dst = inout(reg) dst[head..].as_mut_ptr() => _,
            left = inout(reg) tail - head => _,
            a = out(xmm_reg) _,
            b = out(xmm_reg) _,
            c = out(xmm_reg) _,
            d = out(xmm_reg) _,
            options(nostack),
        );
    }
}

#[test]
fn bypassing_the_cache_copies_exactly_the_bytes_asked_for_at_any_alignment() {
    let src: Vec<u8> = (1..=255).cycle().take(400).collect();
    for (start, len) in (0..70).flat_map(|start| (0..300).map(move |len| (start, len))) {
        let mut dst = [MaybeUninit::new(0); 400];
        copy(&src[3..3 + len], &mut dst[start..start + len], true);
        let mut expected = [0; 400];
        expected[start..start + len].copy_from_slice(&src[3..3 + len]);
        // SAFETY: the array began initialised.
        assert_eq!(dst.map(|byte| unsafe { byte.assume_init() }), expected);
    }
}
