//! A stream holds only 56 pending callbacks.
//!
//! - Driver: 580.
//! - Symptom: the call that gives a stream its 57th pending callback, host function or sleeping event
//!   blocks until an earlier one has run.
//! - Test: `hundreds_of_futures_can_be_pending_and_none_waits_for_a_later_one`.

/// Past this many, a callback gets a plain event, and goes to the driver only when its turn comes.
/// The rest of the driver's room is left to host functions and to other libraries.
pub(crate) const MOST_CALLBACKS_IN_DRIVER: usize = 16;
