//! Huge pages. Faulting memory in, and pinning it, cost by the page.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

pub(super) use self::system::Mapping;

pub(super) const HUGE: usize = 2 << 20;

/// Asks that memory which is about to be filled be backed by huge pages. Says whether it is large
/// enough for that to matter.
pub(super) fn prefer_huge(memory: &mut [MaybeUninit<u8>]) -> bool {
    let large = memory.len() >= 4 * HUGE;
    if large {
        let head = memory.as_ptr().addr().wrapping_neg() % HUGE;
        let len = (memory.len() - head) / HUGE * HUGE;
        system::advise_huge(&mut memory[head..head + len]);
    }
    large
}

#[cfg(target_os = "linux")]
mod system {
    use std::mem::MaybeUninit;
    use std::{ptr, slice};

    use super::HUGE;
    use crate::ownership::Handle;

    pub(super) fn advise_huge(pages: &mut [MaybeUninit<u8>]) {
        // SAFETY: the advice changes no contents, and a refusal leaves small pages.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_HUGEPAGE) };
    }

    /// Zeroed memory that starts on a huge page, and that a forked child does not inherit.
    pub(crate) struct Mapping {
        mapped: Handle<*mut libc::c_void>,
        mapped_len: usize,
    }

    impl Mapping {
        pub(crate) fn new(len: usize) -> Option<Self> {
            let mapped_len = len + HUGE;
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: the system chooses the address, and the rest stays within the new mapping.
            unsafe {
                let mapped = libc::mmap(ptr::null_mut(), mapped_len, access, flags, -1, 0);
                if mapped == libc::MAP_FAILED {
                    return None;
                }
                libc::madvise(mapped, mapped_len, libc::MADV_DONTFORK);
                let mapping = Self { mapped: Handle(mapped), mapped_len };
                advise_huge(slice::from_raw_parts_mut(mapping.start().cast(), len));
                (0..len).step_by(HUGE).for_each(|page| mapping.start().add(page).write_volatile(0));
                Some(mapping)
            }
        }

        pub(crate) fn start(&self) -> *mut u8 {
            self.mapped.0.map_addr(|address| address.next_multiple_of(HUGE)).cast()
        }
    }

    impl Drop for Mapping {
        fn drop(&mut self) {
            // SAFETY: the mapping is ours.
            unsafe { libc::munmap(self.mapped.0, self.mapped_len) };
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn advise_huge(_: &mut [std::mem::MaybeUninit<u8>]) {}

    pub(crate) enum Mapping {}

    impl Mapping {
        pub(crate) fn new(_: usize) -> Option<Self> {
            None
        }

        pub(crate) fn start(&self) -> *mut u8 {
            match *self {}
        }
    }
}
