//! Copies on the host, through the CPU's cache or past it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Store {
    Cached,
    /// An ordinary store first reads the line that it overwrites. This kind saves that read, which
    /// pays when the CPU will not soon want the bytes again.
    Streaming,
    /// Streaming, and each line that has been read is also pushed out of this core's own cache.
    /// That halves the thread's speed, but the GPU writes to such a line at half of its own.
    Draining,
    /// Streaming, and a helper pushes those lines out once the copy no longer waits for it. That is
    /// too late for a copy so large that it uses a block twice.
    DrainingLater,
}

/// The bytes that a thread has moved, and has yet to push out of its core's cache.
#[derive(Default)]
pub(super) struct Undrained(Vec<Range<usize>>);

impl Undrained {
    pub(super) fn add(&mut self, start: *const u8, len: usize) {
        self.0.push(start.addr()..start.addr() + len);
    }

    /// Pushes them out. They need not be there any more.
    pub(super) fn drain(self) {
        for _line in self.0.into_iter().flat_map(|bytes| bytes.step_by(64)) {
            // SAFETY: it is only a hint, which never faults, and which older processors take for a no-op.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::asm!("cldemote [{}]", in(reg) _line, options(nostack, preserves_flags));
            }
        }
    }
}

/// # Safety
///
/// As for [`ptr::copy_nonoverlapping`], and nothing may look at `to` before a [`fence`].
#[inline]
pub(super) unsafe fn copy(from: *const u8, to: *mut u8, len: usize, store: Store) {
    if store != Store::Cached && len >= 1024 {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx") {
            // SAFETY: the caller's promise; the length and the feature have been checked.
            return unsafe { stream(from, to, len, store == Store::Draining) };
        }
    }
    // SAFETY: the caller's promise.
    unsafe { ptr::copy_nonoverlapping(from, to, len) }
}

/// Orders this thread's streaming stores before whatever it does next.
#[inline]
pub(super) fn fence(store: Store) {
    if store != Store::Cached {
        // SAFETY: every x86-64 has SSE.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

/// Hints that these bytes will soon be written through the cache.
#[inline]
pub(super) fn prepare(start: *mut u8, len: usize) {
    for _line in (0..len).step_by(64).map(|offset| start.wrapping_add(offset)) {
        // SAFETY: it changes nothing, and never faults.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, preserves_flags));
        }
    }
}

/// In assembly, so that it is as fast in a debug build. It needs AVX, and at least two lines.
#[cfg(target_arch = "x86_64")]
unsafe fn stream(from: *const u8, to: *mut u8, len: usize, drain: bool) {
    const LINE: usize = 64;
    let head = to.addr().wrapping_neg() % LINE;
    let tail = head + (len - head) / LINE * LINE;
    // SAFETY: `head..tail` is one or more whole lines, aligned in `to` and inside both ends.
    unsafe {
        ptr::copy_nonoverlapping(from, to, head);
        ptr::copy_nonoverlapping(from.add(tail), to.add(tail), len - tail);
        std::arch::asm!(
            "2:",
            // The processor's own prefetcher stops at the end of each page, so we start it on the next
            // with that page's first four lines. Prefetching every line is slower than prefetching none.
            "test esi, 0xf00",
            "jnz 3f",
            "cmp rdx, 4096",
            "jbe 3f",
            "prefetcht1 [rsi + 4096]",
            "3:",
            "vmovdqu ymm0, [rsi]",
            "vmovdqu ymm1, [rsi + 32]",
            "vmovntdq [rdi], ymm0",
            "vmovntdq [rdi + 32], ymm1",
            "test ecx, ecx",
            "jz 4f",
            // Only a hint, which never faults, and which older processors take for a no-op.
            "cldemote [rsi - 256]",
            "4:",
            "add rsi, 64",
            "add rdi, 64",
            "sub rdx, 64",
            "jnz 2b",
            "vzeroupper",
            inout("rsi") from.add(head) => _,
            inout("rdi") to.add(head) => _,
            inout("rdx") tail - head => _,
            in("ecx") u32::from(drain),
            clobber_abi("sysv64"),
            options(nostack),
        );
    }
}

#[test]
fn streaming_copies_exactly_the_bytes_asked_for_at_any_alignment() {
    let src: Vec<u8> = (1..=255).cycle().take(9100).collect();
    let lengths = || (1000..1200).chain(9000..9002);
    for (start, len) in (0..70).flat_map(|start| lengths().map(move |len| (start, len))) {
        let (mut dst, mut expected) = ([0; 9100], [0; 9100]);
        let store = if len % 2 == 0 { Store::Streaming } else { Store::Draining };
        // SAFETY: both ends are in bounds, and the fence follows.
        unsafe { copy(src[3..].as_ptr(), dst[start..].as_mut_ptr(), len, store) };
        fence(store);
        expected[start..start + len].copy_from_slice(&src[3..3 + len]);
        assert_eq!(dst, expected);
    }
}
