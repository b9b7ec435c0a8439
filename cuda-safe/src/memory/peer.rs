//! Access from one device to another's memory.
#![allow(unsafe_code)]

use cuda_sys::driver::{CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, CUDA_ERROR_TOO_MANY_PEERS};

use super::Pools;
use crate::context::{Context, PeerAccess};
use crate::device::Device;
use crate::error::{Code, Error, Result};
use crate::raw::{check_not_forked, driver};

impl Device {
    /// Returns whether it can be given [direct access](Context::enable_peer_access) to `peer`'s memory.
    /// A device is not its own peer.
    ///
    /// # Errors
    ///
    /// It fails only as [any call can](crate::Error#failures-that-every-call-shares).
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
    /// Lets this context's kernels and streams use `peer`'s buffers, present and future, for as long as
    /// both contexts live.
    ///
    /// Doing it again is harmless, and a [peer copy](crate::Route::Peer) does it both ways.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the devices do not
    /// [allow](Device::can_access_peer) peer access, or this device has as many peers as it can take.
    #[doc(alias("cuCtxEnablePeerAccess", "cudaDeviceEnablePeerAccess"))]
    #[doc(alias("cuMemPoolSetAccess", "hipDeviceEnablePeerAccess"))]
    #[track_caller]
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        if self.try_to_reach(peer)? {
            return Ok(());
        }
        let (here, there) = (self.device().index(), peer.device().index());
        Err(Error::invalid(format!(
            "device {here} cannot have peer access to device {there}; `Stream::copy` works without it"
        )))
    }

    /// Enables peer access, and says whether that could be done.
    #[track_caller]
    pub(crate) fn try_to_reach(&self, peer: &Self) -> Result<bool> {
        if self.reach(peer)? == PeerAccess::Possible {
            // SAFETY: both contexts are live.
            let outcome =
                self.scope(|| unsafe { driver!(cuCtxEnablePeerAccess(peer.as_raw(), 0)) });
            match outcome.as_ref().err().and_then(Error::code) {
                // Another library may have done it, but not for our pools.
                Some(Code::Driver(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)) => {}
                Some(Code::Driver(CUDA_ERROR_TOO_MANY_PEERS)) => {
                    self.note_peer_access(peer, PeerAccess::Impossible);
                    return Ok(false);
                }
                _ => outcome?,
            }
            peer.scope(|| peer.slot::<Pools>().open_to(self.device()))?;
            self.note_peer_access(peer, PeerAccess::Enabled);
        }
        Ok(self.reaches(peer))
    }

    /// Whether peer access is enabled or could be.
    #[track_caller]
    pub(crate) fn could_reach(&self, peer: &Self) -> Result<bool> {
        Ok(self.reach(peer)? != PeerAccess::Impossible)
    }

    #[track_caller]
    fn reach(&self, peer: &Self) -> Result<PeerAccess> {
        check_not_forked()?;
        if let Some(known) = self.known_peer_access(peer) {
            return Ok(known);
        }
        let can = self.device().can_access_peer(peer.device())?;
        let reach = if can { PeerAccess::Possible } else { PeerAccess::Impossible };
        self.note_peer_access(peer, reach);
        Ok(reach)
    }
}
