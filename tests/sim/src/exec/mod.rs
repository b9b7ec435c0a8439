//! Runs a kernel. The lanes of a warp take each instruction together, wherever they agree on it.

mod barriers;
mod clocks;
mod grid;
mod lanes;
mod object;
mod registers;
mod reports;
mod shared;
mod unwritten;
mod warp;

use std::sync::Arc;

use cuda_sys::driver::{CUDA_ERROR_ILLEGAL_INSTRUCTION, CUDA_ERROR_NOT_SUPPORTED, CUresult};

pub(crate) use self::barriers::Arrive;
pub(crate) use self::grid::{Launch, Shape};
pub(crate) use self::lanes::{Lanes, lanes_of};
pub(crate) use self::object::{Image, Object};
pub(crate) use self::registers::{Condition, Reg, Row};
pub(crate) use self::shared::Strength;
pub(crate) use self::unwritten::{Flow, Rule};
use crate::FindingKind;
use crate::ptx::source::Location;
use crate::ptx::syntax::Slot;

/// The memory that lies outside a block, and the time.
pub(crate) trait Device {
    fn bytes(&mut self, address: u64, len: usize, touch: Touch) -> Result<&mut [u8], Fault>;

    /// As [`bytes`](Self::bytes), for an access through a kernel's pointer. It also says what the
    /// access does that the launch did not allow, if anything.
    fn through_pointer(
        &mut self,
        address: u64,
        len: usize,
        touch: Touch,
    ) -> Result<(&mut [u8], Option<Misuse>), Fault>;

    /// Says whether the running block has yet to wait for the kernel ahead of it.
    fn set_early(&mut self, early: bool);

    /// Notes a mistake that a GPU would not report. The kernel goes on.
    fn report(&mut self, kind: FindingKind, message: String);

    /// Returns null if the heap is full.
    fn malloc(&mut self, bytes: usize) -> u64;

    fn free(&mut self, address: u64) -> Result<(), Fault>;

    fn set_condition(&mut self, handle: u64, value: u32) -> Result<(), Fault>;

    /// A texture or a surface.
    fn object(&self, handle: u64) -> Result<Arc<Object>, Fault>;

    /// Says in words where an address lies.
    fn describe(&self, address: u64) -> String;

    /// Nanoseconds. They pass only when asked for, so that a timed loop ends quickly.
    fn now(&mut self) -> u64;
}

/// The kind of a mistake, and the words that follow "the thread".
pub(crate) type Misuse = Box<(FindingKind, String)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Touch {
    Read,
    Write,
    Atomic,
}

impl Touch {
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::Atomic => "atomically updates",
        }
    }
}

/// What ends a kernel or a copy, and with it the context.
#[derive(Debug)]
pub(crate) struct Fault(pub(crate) Box<(FindingKind, CUresult, String)>);

impl Fault {
    #[cold]
    pub(crate) fn new(kind: FindingKind, code: CUresult, message: impl Into<String>) -> Self {
        Self(Box::new((kind, code, message.into())))
    }

    pub(crate) fn unsupported(what: &str) -> Self {
        Self::new(
            FindingKind::Unsupported,
            CUDA_ERROR_NOT_SUPPORTED,
            format!("the simulator does not support {what}"),
        )
    }

    pub(crate) fn at(mut self, place: &str) -> Self {
        self.0.2 += &format!(" ({place})");
        self
    }
}

pub(crate) struct Instruction {
    pub(crate) guard: Option<Condition>,
    pub(crate) action: Action,
    pub(crate) flow: Flow,
    /// In the PTX.
    pub(crate) line: u32,
    pub(crate) location: Location,
}

type Compute = dyn Fn(&mut Lanes<'_, '_>) -> Result<(), Fault> + Send + Sync;
type Exchange = dyn Fn(&mut Lanes<'_, '_>, &Offers) -> Result<(), Fault> + Send + Sync;

pub(crate) enum Action {
    /// Whatever goes straight on to the next instruction.
    Compute(Box<Compute>),
    /// To the target that the register picks.
    Branch(Reg, Vec<usize>),
    Call(Call),
    /// With the place of the result in the frame.
    Return(Option<Slot>),
    Exit,
    Barrier(Barrier),
    /// Each lane offers a value, and waits for its `members` to reach an instruction of the same
    /// `kind`. Then `finish` runs.
    Collective {
        kind: u64,
        members: Reg,
        offer: Reg,
        finish: Box<Exchange>,
    },
}

pub(crate) struct Call {
    pub(crate) target: Reg,
    pub(crate) args: Vec<Slot>,
    pub(crate) result: Option<Slot>,
    pub(crate) caller_registers: usize,
    pub(crate) caller_bytes: usize,
}

pub(crate) struct Barrier {
    pub(crate) id: Reg,
    /// Without one, every thread of the block that has not exited.
    pub(crate) count: Option<Reg>,
    pub(crate) waits: bool,
    pub(crate) vote: Option<Vote>,
}

pub(crate) struct Vote {
    pub(crate) condition: Condition,
    pub(crate) result: Reg,
    /// From the number of ayes and the number of voters.
    pub(crate) tally: fn(u32, u32) -> u64,
}

/// What each lane brought to a collective instruction.
#[derive(Default)]
pub(crate) struct Offers {
    pub(crate) values: Row,
    /// The lanes that it named, less those that have exited.
    pub(crate) members: [u32; 32],
    kinds: Row,
}

impl Action {
    pub(crate) fn compute(
        f: impl Fn(&mut Lanes<'_, '_>) -> Result<(), Fault> + Send + Sync + 'static,
    ) -> Self {
        Self::Compute(Box::new(f))
    }

    /// An instruction that the whole warp takes together, so that `f` has the registers of every lane.
    pub(crate) fn whole_warp(
        kind: u64,
        all: Reg,
        f: impl Fn(&mut Lanes<'_, '_>) -> Result<(), Fault> + Send + Sync + 'static,
    ) -> Self {
        let finish = move |lanes: &mut Lanes<'_, '_>, _: &Offers| {
            if lanes.mask != u32::MAX {
                let why =
                    "only some threads of a warp reach a matrix instruction that needs all 32";
                return Err(Fault::new(FindingKind::Fault, CUDA_ERROR_ILLEGAL_INSTRUCTION, why));
            }
            f(lanes).map(|()| lanes.shared.clocks.sync_warp(lanes.warp, u32::MAX, true))
        };
        Self::Collective { kind, members: all, offer: Reg::SINK, finish: Box::new(finish) }
    }

    /// Sets each lane's destinations from its sources.
    pub(crate) fn map<const N: usize, const M: usize>(
        destinations: [Reg; M],
        sources: [Reg; N],
        f: impl Fn([u64; N]) -> [u64; M] + Send + Sync + 'static,
    ) -> Self {
        Self::compute(move |lanes| {
            lanes.map(destinations, sources, &f);
            Ok(())
        })
    }
}
