//! What a context has found out about reaching the memory of others.

use std::sync::{Arc, Weak};

use super::{Context, ContextState};
use crate::raw::{Mutex, lock, rank};

/// Each other context is asked about, and enabled, only once.
#[derive(Default)]
pub(super) struct Peers(Mutex<rank::List, Vec<(Weak<ContextState>, PeerAccess)>>);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PeerAccess {
    Impossible,
    Possible,
    Enabled,
}

impl Context {
    /// Whether its kernels can use the buffers of `peer`.
    #[inline(never)]
    pub(crate) fn reaches(&self, peer: &Self) -> bool {
        self.known_peer_access(peer) == Some(PeerAccess::Enabled)
    }

    pub(crate) fn known_peer_access(&self, peer: &Self) -> Option<PeerAccess> {
        let peers = lock(&self.0.peers.0);
        peers.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(&peer.0)).map(|found| found.1)
    }

    pub(crate) fn note_peer_access(&self, peer: &Self, access: PeerAccess) {
        let mut peers = lock(&self.0.peers.0);
        peers.retain(|(known, _)| known.strong_count() > 0);
        match peers.iter_mut().find(|(known, _)| known.as_ptr() == Arc::as_ptr(&peer.0)) {
            // Another thread may have got further meanwhile.
            Some((_, known)) if *known == PeerAccess::Possible => *known = access,
            Some(_) => {}
            None => peers.push((Arc::downgrade(&peer.0), access)),
        }
    }
}
