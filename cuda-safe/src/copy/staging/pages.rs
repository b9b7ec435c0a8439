//! Huge pages. Faulting memory in, and pinning it, cost by the page.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;

pub(super) use self::system::Mapping;

/// The size of a huge page where ordinary pages have 4 KiB. Elsewhere it is only an alignment, and a
/// multiple of the page size.
pub(super) const HUGE: usize = 2 << 20;

/// Asks that memory which is about to be filled be backed by huge pages. Says whether that
/// matters: it is large, and not something that the allocator has used before.
pub(super) fn prefer_huge(memory: &mut [MaybeUninit<u8>]) -> bool {
    if memory.len() < 4 * HUGE {
        return false;
    }
    let head = memory.as_ptr().addr().wrapping_neg() % HUGE;
    let count = (memory.len() - head) / HUGE;
    let pages = &mut memory[head..head + count * HUGE];
    let used = [count / 2, count - 1].iter().all(|page| system::is_backed(&pages[page * HUGE]));
    if !used {
        system::advise_huge(pages);
    }
    !used
}

#[cfg(target_os = "linux")]
mod system {
    use std::mem::MaybeUninit;
    use std::{ptr, slice};

    use super::HUGE;
    use crate::raw::Handle;

    /// With pages of 64 KiB, as on Grace, a huge page has 512 MiB. All of a copy's threads would wait
    /// for one of those to be cleared, and the ordinary pages are large enough.
    pub(super) fn advise_huge(pages: &mut [MaybeUninit<u8>]) {
        if page_size() != 4096 {
            return;
        }
        // SAFETY: the advice changes no contents, and a refusal leaves small pages.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len(), libc::MADV_HUGEPAGE) };
    }

    fn page_size() -> usize {
        // SAFETY: it takes no pointers.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    /// Whether the page that starts at `first` can be written without a fault that clears it.
    pub(super) fn is_backed(first: &MaybeUninit<u8>) -> bool {
        let mut state = 0;
        // SAFETY: it reads no memory, and writes one byte for the one page.
        let status = unsafe { libc::mincore(first.as_ptr().cast_mut().cast(), 1, &mut state) };
        status == 0 && state & 1 == 1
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
                let step = if page_size() == 4096 { HUGE } else { page_size() };
                (0..len).step_by(step).for_each(|page| mapping.start().add(page).write_volatile(0));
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

    #[test]
    fn memory_counts_as_untouched_until_all_of_it_has_been_used() {
        // So large that the allocator maps it anew.
        let mut memory = Box::<[u8]>::new_uninit_slice(40 * HUGE);
        for (pages, untouched) in [(0, true), (30, true), (40, false)] {
            memory[..pages * HUGE]
                .iter_mut()
                .step_by(page_size())
                .for_each(|byte| _ = byte.write(1));
            assert_eq!(super::prefer_huge(&mut memory), untouched, "after {pages}");
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn advise_huge(_: &mut [std::mem::MaybeUninit<u8>]) {}

    pub(super) fn is_backed(_: &std::mem::MaybeUninit<u8>) -> bool {
        false
    }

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
