//! Map types and their modifiers.

use crate::error::{Error, Result};

/// What a mapping does, as the type and modifiers of OpenMP's `map` clause say it.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::offload::{HostBuffer, Map, Offload};
///
/// let offload = Offload::new(&cuda_safe::Context::primary(0)?.new_stream()?);
/// let x = HostBuffer::from(vec![1_u32, 2]);
/// assert!(offload.enter(Map::TO.present(), &x).is_err());
/// offload.enter(Map::TO, &x)?;
/// offload.enter(Map::TO.always(), &x)?; // It is present, and is copied again.
/// offload.exit(Map::DELETE, &x)?;
/// assert!(!offload.is_present(&x));
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Map {
    kind: Kind,
    pub(super) always: bool,
    pub(super) present: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Alloc,
    To,
    From,
    ToFrom,
    Release,
    Delete,
}

impl Map {
    /// Makes room on the device, zeroed, and copies nothing.
    pub const ALLOC: Self = Self::new(Kind::Alloc);
    /// Copies in, if the data was absent.
    pub const TO: Self = Self::new(Kind::To);
    /// Copies out, when the last mapping ends. In a region it starts as [`ALLOC`](Self::ALLOC).
    pub const FROM: Self = Self::new(Kind::From);
    /// In a region, [`TO`](Self::TO) at its start and [`FROM`](Self::FROM) at its end.
    pub const TOFROM: Self = Self::new(Kind::ToFrom);
    /// Ends one mapping, and copies nothing.
    pub const RELEASE: Self = Self::new(Kind::Release);
    /// Ends every mapping of the data, and copies nothing.
    pub const DELETE: Self = Self::new(Kind::Delete);

    const fn new(kind: Kind) -> Self {
        Self { kind, always: false, present: false }
    }

    /// Makes the mapping copy even if the data is already present at an enter, or stays present after
    /// an exit.
    #[must_use]
    pub const fn always(self) -> Self {
        Self { always: true, ..self }
    }

    /// Makes it an error if the data is absent.
    #[must_use]
    pub const fn present(self) -> Self {
        Self { present: true, ..self }
    }

    pub(super) fn copies_in(self) -> bool {
        matches!(self.kind, Kind::To | Kind::ToFrom)
    }

    pub(super) fn copies_out(self) -> bool {
        matches!(self.kind, Kind::From | Kind::ToFrom)
    }

    pub(super) fn deletes(self) -> bool {
        self.kind == Kind::Delete
    }

    /// Refuses a type that is not among those that `what` takes.
    pub(super) fn check(self, what: &str, taken: &[Self]) -> Result<()> {
        if taken.iter().any(|other| other.kind == self.kind) {
            return Ok(());
        }
        let name = |map: &Self| format!("{:?}", map.kind).to_uppercase();
        let names: Vec<String> = taken.iter().map(name).collect();
        Err(Error::invalid(format!("{what} takes {}, and not {}", names.join(" or "), name(&self))))
    }
}
