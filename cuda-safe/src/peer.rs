//! Access from one device to another's memory.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, Weak};

use cuda_sys::driver::{CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, CUDA_ERROR_TOO_MANY_PEERS};

use crate::check::driver;
use crate::context::Shared;
use crate::{Code, Context, Device, Error, Result, lock};

/// What a context has found out about reaching others. Each is asked about, and enabled, once.
#[derive(Default)]
pub(crate) struct Peers(Mutex<Vec<(Weak<Shared>, Reach)>>);

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Impossible,
    Possible,
    Enabled,
}

impl Device {
    /// Whether it can be given [direct access](Context::enable_peer_access) to `peer`'s memory.
    /// A device is not its own peer.
    #[doc(alias("cuDeviceCanAccessPeer", "cudaDeviceCanAccessPeer", "hipDeviceCanAccessPeer"))]
    #[track_caller]
    pub fn can_access_peer(self, peer: Self) -> Result<bool> {
        let mut can = 0;
        // SAFETY: `can` is a valid output.
        unsafe { driver!(cuDeviceCanAccessPeer(&mut can, self.as_raw(), peer.as_raw()))? };
        Ok(can != 0)
    }
}

impl Context {
    /// Lets this context's kernels and streams use `peer`'s buffers, present and future, for as
    /// long as both live. It fails unless their devices [allow](Device::can_access_peer) it.
    ///
    /// Doing it again is harmless, and a [peer copy](crate::Route::Peer) does it both ways.
    #[doc(alias("cuCtxEnablePeerAccess", "cudaDeviceEnablePeerAccess"))]
    #[doc(alias("cuMemPoolSetAccess", "hipDeviceEnablePeerAccess"))]
    #[track_caller]
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        if self.try_to_reach(peer)? {
            return Ok(());
        }
        let (here, there) = (self.device().index(), peer.device().index());
        Err(Error::invalid(format!("device {here} cannot have peer access to device {there}")))
    }

    /// Enables peer access, and says whether that could be done.
    #[track_caller]
    pub(crate) fn try_to_reach(&self, peer: &Self) -> Result<bool> {
        if self.reach(peer)? == Reach::Possible {
            // SAFETY: both contexts are live.
            let outcome =
                self.scope(|| unsafe { driver!(cuCtxEnablePeerAccess(peer.as_raw(), 0)) });
            match outcome.as_ref().err().and_then(Error::code) {
                // Another library may have done it, but not for our pools.
                Some(Code::Driver(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)) => {}
                Some(Code::Driver(CUDA_ERROR_TOO_MANY_PEERS)) => {
                    self.note(peer, Reach::Impossible);
                    return Ok(false);
                }
                _ => outcome?,
            }
            peer.scope(|| peer.0.pools.open_to(self.device()))?;
            self.note(peer, Reach::Enabled);
        }
        Ok(self.reaches(peer))
    }

    /// Whether peer access is enabled or could be.
    #[track_caller]
    pub(crate) fn could_reach(&self, peer: &Self) -> Result<bool> {
        Ok(self.reach(peer)? != Reach::Impossible)
    }

    #[inline(never)]
    pub(crate) fn reaches(&self, peer: &Self) -> bool {
        self.known(peer) == Some(Reach::Enabled)
    }

    #[track_caller]
    fn reach(&self, peer: &Self) -> Result<Reach> {
        crate::fork::check()?;
        if let Some(known) = self.known(peer) {
            return Ok(known);
        }
        let can = self.device().can_access_peer(peer.device())?;
        let reach = if can { Reach::Possible } else { Reach::Impossible };
        self.note(peer, reach);
        Ok(reach)
    }

    fn known(&self, peer: &Self) -> Option<Reach> {
        let peers = lock(&self.0.peers.0);
        peers.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(&peer.0)).map(|found| found.1)
    }

    fn note(&self, peer: &Self, reach: Reach) {
        let mut peers = lock(&self.0.peers.0);
        peers.retain(|(known, _)| known.strong_count() > 0);
        match peers.iter_mut().find(|(known, _)| known.as_ptr() == Arc::as_ptr(&peer.0)) {
            // Another thread may have got further meanwhile.
            Some((_, known)) if *known == Reach::Possible => *known = reach,
            Some(_) => {}
            None => peers.push((Arc::downgrade(&peer.0), reach)),
        }
    }
}
