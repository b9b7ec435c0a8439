//! Whatever work can be declared to use, beside a kernel's own arguments.

use super::{Memory, MemoryMut};
use crate::track::Access;

/// Any [`Memory`], or an [array, texture or surface](crate::texture): what work can be declared to
/// read, as in [`Launch::reads`](crate::Launch::reads).
pub trait Resource: sealed::Sealed {}

/// A [`Resource`] that work can be declared to write.
pub trait ResourceMut: Resource {
    #[doc(hidden)]
    fn bytes_mut(&mut self) -> sealed::Bytes<'_> {
        self.bytes(true)
    }
}

pub(crate) mod sealed {
    #[derive(Debug)]
    pub struct Bytes<'a>(pub(crate) Option<super::Access<'a>>);

    pub trait Sealed {
        fn bytes(&self, write: bool) -> Bytes<'_>;
    }
}

impl<M: Memory> Resource for M {}

impl<M: MemoryMut> ResourceMut for M {
    fn bytes_mut(&mut self) -> sealed::Bytes<'_> {
        sealed::Bytes(self.view_mut().0.region.access(true))
    }
}

impl<M: Memory> sealed::Sealed for M {
    fn bytes(&self, write: bool) -> sealed::Bytes<'_> {
        sealed::Bytes(self.view().region.access(write))
    }
}

pub(crate) fn access(resource: &(impl Resource + ?Sized), write: bool) -> Option<Access<'_>> {
    resource.bytes(write).0
}

pub(crate) fn access_mut(resource: &mut impl ResourceMut) -> Option<Access<'_>> {
    resource.bytes_mut().0
}
