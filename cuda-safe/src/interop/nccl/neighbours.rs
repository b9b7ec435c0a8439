//! Refuses an NCCL that would let ranks in one process touch each other's buffers.
//!
//! Before 2.23, a rank's kernels write straight into the buffers of a rank in the same process. NCCL
//! prepares for that with `cudaDeviceEnablePeerAccess`, which covers neither pools nor virtual
//! memory, so the kernel would fault. Later versions do it only for buffers registered with them.

use std::env;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use super::{Id, version};
use crate::device::Version;
use crate::error::{Error, Result};
use crate::raw::{Mutex, checked_lock, rank};

const FIRST_SAFE_VERSION: Version = Version::new(2, 23);

/// Either of NCCL's variables, set to 1, turns the direct access off.
const SWITCHES: [&str; 2] = ["NCCL_P2P_DIRECT_DISABLE", "NCCL_P2P_DISABLE"];

/// The communicators that ranks of this process are joining now.
static JOINING: Mutex<rank::List, Vec<(Id, Weak<AtomicUsize>)>> = Mutex::new(Vec::new());

/// How many ranks of this process have begun to join one communicator.
pub(super) struct LocalRanks(Arc<AtomicUsize>);

impl LocalRanks {
    /// Counts the calling rank, which is about to join `id`.
    pub(super) fn add(id: Id) -> Result<Self> {
        let mut joining = checked_lock(&JOINING)?;
        joining.retain(|(_, count)| count.strong_count() > 0);
        let known =
            joining.iter().find_map(|(other, count)| count.upgrade().filter(|_| *other == id));
        let count = known.unwrap_or_default();
        count.fetch_add(1, Ordering::SeqCst);
        joining.push((id, Arc::downgrade(&count)));
        Ok(Self(count))
    }

    /// Call it after joining. Every rank has been counted by then, so they all give the same answer
    /// and none is left waiting for another.
    pub(super) fn check(self) -> Result<()> {
        let is_set = |name: &&str| env::var_os(name).is_some_and(|value| value == "1");
        if self.0.load(Ordering::SeqCst) == 1 || SWITCHES.iter().any(is_set) {
            return Ok(());
        }
        match version()? {
            found if found < FIRST_SAFE_VERSION => Err(Error::invalid(format!(
                "NCCL {found} lets ranks in one process write each other's buffers, which faults on \
                 pool memory; update to {FIRST_SAFE_VERSION}, set {}=1, or give each rank a process",
                SWITCHES[0]
            ))),
            _ => Ok(()),
        }
    }
}
