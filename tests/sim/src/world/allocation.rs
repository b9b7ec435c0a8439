//! One allocation: its bytes, and the record of who has touched them.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use cuda_sys::driver::CUmemAccess_flags;

use super::Id;
use super::managed::Hints;
use super::order::Op;
use super::ranges::{Ranges, Written};
use crate::exec::Touch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Device,
    /// From this pool. It belongs to its device, and outlives its context.
    Pooled(Id),
    /// Physical memory, while it is mapped. It outlives its context too.
    Mapped(CUmemAccess_flags),
    Pinned,
    /// A variable of a module.
    Variable,
}

pub(super) struct Allocation {
    pub(super) address: u64,
    pub(super) len: usize,
    pub(super) kind: Kind,
    /// Present for managed memory, which is otherwise stored as pinned memory is.
    pub(super) hints: Option<Hints>,
    pub(super) context: Id,
    pub(super) device: usize,
    pub(super) made_by: Arc<Op>,
    /// Set when the free is queued.
    pub(super) freed_by: Option<Arc<Op>>,
    /// Gone once the free has run.
    pub(super) storage: Option<Storage>,
    pub(super) written: Written,
    /// Accesses that later work may still race.
    pub(super) history: Vec<Record>,
}

pub(super) struct Record {
    pub(super) op: Arc<Op>,
    pub(super) touch: Touch,
    pub(super) ranges: Ranges,
    /// The start of the allocation that it went through. Physical memory can have several.
    pub(super) through: u64,
}

impl Allocation {
    pub(super) fn new(
        address: u64,
        kind: Kind,
        context: Id,
        device: usize,
        made_by: Arc<Op>,
        storage: Storage,
    ) -> Self {
        let len = storage.layout.size();
        let cleared = matches!(kind, Kind::Pinned | Kind::Variable);
        let written = if cleared { Written::all() } else { Written::none(len) };
        let (freed_by, storage, history) = (None, Some(storage), Vec::new());
        Self {
            address,
            len,
            kind,
            hints: None,
            context,
            device,
            made_by,
            freed_by,
            storage,
            written,
            history,
        }
    }

    /// As copies and frees see it.
    pub(super) fn outward_kind(&self) -> Kind {
        if self.hints.is_some() { Kind::Device } else { self.kind }
    }

    /// How many of `len` bytes from `address` to take at once. Only mappings can have neighbours.
    pub(super) fn stretch(&self, address: u64, len: usize) -> usize {
        let rest = (self.address + self.len as u64).saturating_sub(address) as usize;
        if matches!(self.kind, Kind::Mapped(_)) && rest > 0 { len.min(rest) } else { len }
    }

    pub(super) fn is_registered(&self) -> bool {
        self.storage.as_ref().is_some_and(|storage| !storage.owned)
    }

    /// Adds an access that has just run, and describes the first that it races.
    ///
    /// Everything that is still to run follows whatever the host saw before `horizon`.
    pub(super) fn record(&mut self, new: Record, horizon: u64) -> Option<String> {
        let race = self.history.iter().find_map(|old| {
            let conflicts = old.touch != new.touch || new.touch == Touch::Write;
            let bytes = (conflicts && !new.op.follows(&old.op))
                .then(|| old.ranges.overlap(&new.ranges))??;
            Some(format!(
                "{} {} bytes {bytes:?} of {self}, {} {} them, and nothing orders the two",
                old.op,
                old.touch.verb(),
                new.op,
                new.touch.verb(),
            ))
        });
        self.history.retain(|old| {
            let stands_in = new.touch == old.touch || new.touch == Touch::Write;
            let replaced = stands_in && new.op.follows(&old.op) && new.ranges.contains(&old.ranges);
            !replaced && !old.op.seen_before(horizon)
        });
        self.history.push(new);
        race
    }

    pub(super) fn release_storage(&mut self) {
        (self.storage, self.written, self.history) = (None, Written::all(), Vec::new());
    }
}

impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} bytes at {:#x} from {}", self.len, self.address, self.made_by.what)
    }
}

/// Raw, because the program under test holds pointers into pinned memory.
pub(super) struct Storage {
    start: NonNull<u8>,
    layout: Layout,
    owned: bool,
}

// SAFETY: it owns its bytes, as a `Box` would, or has been lent them.
unsafe impl Send for Storage {}

impl Storage {
    /// Zeroed, and backed only as it is touched. Pinned memory is aligned to a page, and then
    /// filled with something else, since the host's reads of it cannot be checked.
    pub(super) fn new(len: usize, pinned: bool) -> Option<Self> {
        let layout = Layout::from_size_align(len.max(1), if pinned { 4096 } else { 1 }).ok()?;
        // SAFETY: the size is not zero, and the fill stays within it.
        unsafe {
            let start = NonNull::new(if pinned {
                alloc::alloc(layout)
            } else {
                alloc::alloc_zeroed(layout)
            })?;
            start.write_bytes(0xa5, if pinned { len } else { 0 });
            Some(Self { start, layout, owned: true })
        }
    }

    /// # Safety
    ///
    /// The bytes must stay valid for as long as it lives.
    pub(super) unsafe fn borrowed(address: u64, len: usize) -> Option<Self> {
        let start = NonNull::new(std::ptr::with_exposed_provenance_mut(address as usize))?;
        let layout = Layout::array::<u8>(len).ok().filter(|_| len > 0)?;
        Some(Self { start, layout, owned: false })
    }

    pub(super) fn host_address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    #[inline]
    pub(super) fn bytes(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= self.layout.size());
        // SAFETY: in bounds. The host may touch these bytes now only if it races the GPU.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr().add(range.start), range.len()) }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
        }
    }
}
