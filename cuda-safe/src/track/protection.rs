//! Which bytes of an allocation may be used at present, for memory that comes and goes.
//!
//! Graphs and textures hold memory without a borrow, so each use is checked as it is queued. The
//! fast path does not check. It needs an open segment that uses the bytes, and whoever takes them
//! away closes all of those.

use super::{Access, Ranges, TrackerState};
use crate::error::{Error, ErrorKind, Result};

/// What may be done to mapped memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protection {
    /// Nothing.
    NoAccess,
    /// Reading.
    ReadOnly,
    /// Anything, as when it was mapped.
    ReadWrite,
}

pub(crate) struct Protections {
    /// The bytes that can be read, and whether they can be written too.
    allowed: Ranges<bool>,
    /// The error for bytes that cannot be read.
    absence: &'static str,
    /// Whether they are those of a buffer that changes its length.
    pub(super) grows: bool,
}

impl Protections {
    /// Allows nothing at first.
    pub(crate) fn new(absence: &'static str) -> Self {
        Self { allowed: Ranges::default(), absence, grows: false }
    }

    /// As [`new`](Self::new), for a buffer that changes its length.
    pub(crate) fn growing(absence: &'static str) -> Self {
        Self { grows: true, ..Self::new(absence) }
    }
}

impl TrackerState {
    pub(super) fn check_protection(&self, access: &Access<'_>) -> Result<()> {
        let Some(protections) = self.protections.as_ref().filter(|_| access.start < access.end)
        else {
            return Ok(());
        };
        let Protections { allowed, absence, .. } = &**protections;
        let text = if !allowed.gaps(&access.range()).is_empty() {
            absence
        } else if access.write
            && allowed.overlapping(&access.range()).any(|(_, writable)| !writable)
        {
            "some of the memory is protected against writing"
        } else {
            return Ok(());
        };
        Err(Error::refused(ErrorKind::Inaccessible, text))
    }
}

impl Access<'_> {
    pub(crate) fn check_protection(&self) -> Result<()> {
        if self.tracker.has_protections {
            self.tracker.lock().check_protection(self)
        } else {
            Ok(())
        }
    }

    /// Sets what may be done to these bytes. To allow less than before, [withdraw](Self::withdraw)
    /// them first.
    pub(crate) fn protect(&self, protection: Protection) {
        let Some(protections) = &mut self.tracker.lock().protections else { return };
        match protection {
            Protection::NoAccess => protections.allowed.remove(&self.range()),
            _ => protections.allowed.insert(self.range(), protection == Protection::ReadWrite),
        }
    }

    /// Refuses new uses of these bytes, and waits for those that are queued.
    pub(crate) fn withdraw(&self) -> Result<()> {
        self.protect(Protection::NoAccess);
        Self { write: true, ..*self }.wait_on_host()
    }
}
