//! One collective, send or receive, described and checked.
#![allow(unsafe_code)]

use std::fmt;

use cuda_sys::driver::CUstream;
use cuda_sys::nccl::*;

use super::Communicator;
use crate::error::{Error, Result};
use crate::memory::{BFloat16, Half, Memory, MemoryMut, Region};
use crate::stream::Stream;
use crate::track::Access;
use bytemuck::Pod;

/// What NCCL can send and reduce: `i8`, `u8`, integers of 32 and 64 bits, [`Half`], [`BFloat16`], `f32`
/// and `f64`. To move anything else, [cast](crate::Buffer::cast) it to bytes.
pub trait Element: Pod + sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        const KIND: cuda_sys::nccl::ncclDataType_t;
    }
}

macro_rules! elements {
    ($($ty:ty = $kind:ident),*) => {$(
        impl Element for $ty {}

        impl sealed::Sealed for $ty {
            const KIND: ncclDataType_t = $kind;
        }
    )*};
}

elements!(i8 = ncclInt8, u8 = ncclUint8, i32 = ncclInt32, u32 = ncclUint32, i64 = ncclInt64);
elements!(u64 = ncclUint64, Half = ncclFloat16, BFloat16 = ncclBfloat16, f32 = ncclFloat32);
elements!(f64 = ncclFloat64);

/// How the ranks' elements are combined.
#[doc(alias = "ncclRedOp_t")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// The greatest.
    Max,
    /// The least.
    Min,
    /// Their sum, divided by their number.
    Mean,
}

impl Reduction {
    fn to_raw(self) -> ncclRedOp_t {
        match self {
            Self::Sum => ncclSum,
            Self::Product => ncclProd,
            Self::Max => ncclMax,
            Self::Min => ncclMin,
            Self::Mean => ncclAvg,
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Verb {
    AllReduce(Reduction),
    Reduce(Reduction, usize),
    ReduceScatter(Reduction),
    Broadcast(usize),
    AllGather,
    Send(usize),
    Receive(usize),
}

/// Some elements.
#[derive(Clone, Copy)]
struct Part<'a>(Region<'a>, usize);

/// A member of a [group](Communicator::group). Each is made as the [`Communicator`]'s call of the same
/// name is, without the stream.
#[must_use = "nothing happens until it is in a group"]
pub struct Operation<'a> {
    verb: Verb,
    kind: ncclDataType_t,
    /// The same, for one that has a single operand.
    ends: [Part<'a>; 2],
}

/// Takes the one view of an operand, shared or exclusive, that an operation uses.
macro_rules! part {
    ($memory:ident $($mutable:tt)?) => {{
        let view = part!(@view $memory $($mutable)?);
        Part(view.region, view.len())
    }};
    (@view $memory:ident) => { Memory::view($memory) };
    (@view $memory:ident mut) => { MemoryMut::view_mut($memory).0 };
}

/// Writes each operation twice: as a constructor, and as a call that queues it alone.
macro_rules! operations {
    ($(
        $(#[$doc:meta])*
        $name:ident($($memory:ident: $(($mutable:tt))? $bound:ident),*; $($arg:ident: $ty:ty),*)
            = $verb:expr, [$from:ident, $to:ident];
    )*) => {
        impl<'a> Operation<'a> {$(
            #[doc = concat!("Describes a [`Communicator::", stringify!($name), "`], for a group.")]
            pub fn $name<T: Element>(
                $($memory: &'a $($mutable)? impl $bound<Item = T>,)* $($arg: $ty),*
            ) -> Self {
                $(let $memory = part!($memory $($mutable)?);)*
                Self { verb: $verb, kind: T::KIND, ends: [$from, $to] }
            }
        )*}

        impl Communicator {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name<T: Element>(
                &self,
                stream: &Stream,
                $($memory: &$($mutable)? impl $bound<Item = T>,)* $($arg: $ty),*
            ) -> Result<()> {
                self.group(stream, [Operation::$name($($memory,)* $($arg),*)])
            }
        )*}
    };
}

operations! {
    /// Queues combining every rank's `src`, element by element, into every rank's `dst`.
    ///
    /// # Errors
    ///
    /// It fails if the two lengths differ, and otherwise as [`group`](Self::group) does.
    #[doc(alias = "ncclAllReduce")]
    all_reduce(src: Memory, dst: (mut) MemoryMut; how: Reduction) = Verb::AllReduce(how), [src, dst];

    /// Queues an [`all_reduce`](Self::all_reduce) from and into the same memory.
    ///
    /// # Errors
    ///
    /// It fails as [`group`](Self::group) does.
    all_reduce_in_place(memory: (mut) MemoryMut; how: Reduction) = Verb::AllReduce(how), [memory, memory];

    /// Queues combining every rank's `memory` into that of `root`. On the other ranks it is only read.
    ///
    /// # Errors
    ///
    /// It fails if `root` is not a rank, and otherwise as [`group`](Self::group) does.
    #[doc(alias = "ncclReduce")]
    reduce(memory: (mut) MemoryMut; how: Reduction, root: usize) = Verb::Reduce(how, root), [memory, memory];

    /// Queues combining every rank's `src`, cutting the result into equal parts, and putting part `r`
    /// in the `dst` of rank `r`.
    ///
    /// # Errors
    ///
    /// It fails unless `src` has `dst`'s length times the number of ranks, and otherwise as
    /// [`group`](Self::group) does.
    #[doc(alias = "ncclReduceScatter")]
    reduce_scatter(src: Memory, dst: (mut) MemoryMut; how: Reduction) = Verb::ReduceScatter(how), [src, dst];

    /// Queues copying the `memory` of `root` into that of every other rank.
    ///
    /// # Errors
    ///
    /// It fails if `root` is not a rank, and otherwise as [`group`](Self::group) does.
    #[doc(alias = "ncclBroadcast")]
    broadcast(memory: (mut) MemoryMut; root: usize) = Verb::Broadcast(root), [memory, memory];

    /// Queues laying every rank's `src` end to end, in the order of the ranks, in every rank's `dst`.
    ///
    /// # Errors
    ///
    /// It fails unless `dst` has `src`'s length times the number of ranks, and otherwise as
    /// [`group`](Self::group) does.
    #[doc(alias = "ncclAllGather")]
    all_gather(src: Memory, dst: (mut) MemoryMut;) = Verb::AllGather, [src, dst];

    /// Queues sending `src` to `peer`. The stream may be held up until the peer receives it, so two
    /// ranks that send to each other must each [group](Self::group) the send with the receive.
    ///
    /// # Errors
    ///
    /// It fails if `peer` is not a rank, and otherwise as [`group`](Self::group) does.
    #[doc(alias = "ncclSend")]
    send(src: Memory; peer: usize) = Verb::Send(peer), [src, src];

    /// Queues receiving into `dst` what `peer` sends.
    ///
    /// # Errors
    ///
    /// It fails if `peer` is not a rank, and otherwise as [`group`](Self::group) does.
    #[doc(alias = "ncclRecv")]
    receive(dst: (mut) MemoryMut; peer: usize) = Verb::Receive(peer), [dst, dst];
}

impl<'a> Operation<'a> {
    pub(super) fn function(&self) -> &'static str {
        match self.verb {
            Verb::AllReduce(_) => "ncclAllReduce",
            Verb::Reduce(..) => "ncclReduce",
            Verb::ReduceScatter(_) => "ncclReduceScatter",
            Verb::Broadcast(_) => "ncclBroadcast",
            Verb::AllGather => "ncclAllGather",
            Verb::Send(_) => "ncclSend",
            Verb::Receive(_) => "ncclRecv",
        }
    }

    /// What it reads and writes on `rank`, if it makes sense among that many.
    pub(super) fn accesses(&self, rank: usize, ranks: usize) -> Result<[Option<Access<'a>>; 2]> {
        let [Part(src, src_len), Part(dst, dst_len)] = self.ends;
        let (other, writes, [src_parts, dst_parts]) = match self.verb {
            Verb::AllReduce(_) => (rank, true, [1, 1]),
            Verb::Reduce(_, root) => (root, root == rank, [1, 1]),
            Verb::ReduceScatter(_) => (rank, true, [ranks, 1]),
            Verb::Broadcast(root) => (root, root != rank, [1, 1]),
            Verb::AllGather => (rank, true, [1, ranks]),
            Verb::Send(peer) => (peer, false, [1, 1]),
            Verb::Receive(peer) => (peer, true, [1, 1]),
        };
        if other >= ranks {
            return Err(Error::invalid(format!(
                "there is no rank {other} among {ranks}; ranks count from 0"
            )));
        } else if src_len as u128 * dst_parts as u128 != dst_len as u128 * src_parts as u128 {
            return Err(Error::invalid(format!(
                "{} among {ranks} ranks cannot take {src_len} elements into {dst_len}; \
                 the lengths must be in the ratio {src_parts}:{dst_parts}",
                self.function()
            )));
        }
        Ok([src.access(false), dst.access(writes)])
    }

    /// # Safety
    ///
    /// The handles must be live, and the stream ordered for the [accesses](Self::accesses).
    pub(super) unsafe fn queue(&self, comm: ncclComm_t, stream: CUstream) -> ncclResult_t {
        let [Part(src, src_len), Part(dst, dst_len)] = self.ends;
        let (from, to, kind) = (src.address() as *const _, dst.address() as *mut _, self.kind);
        let count = src_len.min(dst_len);
        // SAFETY: the caller's promise, and the lengths and ranks have been checked.
        unsafe {
            match self.verb {
                Verb::AllReduce(how) => {
                    ncclAllReduce(from, to, count, kind, how.to_raw(), comm, stream)
                }
                Verb::Reduce(how, root) => {
                    ncclReduce(from, to, count, kind, how.to_raw(), root as _, comm, stream)
                }
                Verb::ReduceScatter(how) => {
                    ncclReduceScatter(from, to, count, kind, how.to_raw(), comm, stream)
                }
                Verb::Broadcast(root) => {
                    ncclBroadcast(from, to, count, kind, root as _, comm, stream)
                }
                Verb::AllGather => ncclAllGather(from, to, count, kind, comm, stream),
                Verb::Send(peer) => ncclSend(from, count, kind, peer as _, comm, stream),
                Verb::Receive(peer) => ncclRecv(to, count, kind, peer as _, comm, stream),
            }
        }
    }
}

impl fmt::Debug for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Operation").field(&self.verb).finish()
    }
}
