//! Events.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuda_sys::driver::{
    CU_EVENT_DISABLE_TIMING, CUDA_ERROR_CAPTURED_EVENT, CUDA_ERROR_INVALID_HANDLE,
    CUDA_ERROR_NOT_READY, CUevent,
};

use super::capture::Point;
use super::order::Clock;
use super::work::Work;
use super::{Id, Result, World, bad_handle, fail, invalid};

#[derive(Clone, Default)]
pub(super) struct Event {
    pub(super) context: Id,
    timed: bool,
    /// Empty until it is recorded, so it counts as done.
    clock: Clock,
    /// Zero until the recording has run.
    time: Option<Arc<AtomicU64>>,
    polls: u32,
    /// Present if it was last recorded in a capture.
    point: Option<Point>,
}

impl World {
    pub(crate) fn create_event(&mut self, flags: u32) -> Result<Id> {
        if flags > 7 {
            return invalid("the flags are unknown");
        }
        let (context, id) = (self.current()?, self.new_id());
        let timed = u64::from(flags) & CU_EVENT_DISABLE_TIMING.0 as u64 == 0;
        self.events.insert(id, Event { context, timed, ..Event::default() });
        Ok(id)
    }

    fn event(&self, handle: CUevent) -> Result<Event> {
        let event = self.events.get(&handle.addr()).ok_or_else(|| bad_handle("event"))?;
        self.context(event.context).map(|_| event.clone())
    }

    pub(crate) fn destroy_event(&mut self, handle: CUevent) -> Result {
        self.event(handle).map(|_| _ = self.events.remove(&handle.addr()))
    }

    pub(crate) fn record_event(&mut self, handle: CUevent, stream: Id) -> Result {
        let mut event = self.event(handle)?;
        if event.context != self.queue(stream).context {
            return fail(
                CUDA_ERROR_INVALID_HANDLE,
                "the event and the stream are of different contexts",
            );
        }
        event.point = self.queue(stream).point.clone();
        if event.point.is_some() {
            self.events.insert(handle.addr(), event);
            return Ok(());
        }
        event.time = event.timed.then(Arc::default);
        self.enqueue(stream, "an event", event.time.clone().map_or(Work::Nothing, Work::Stamp));
        self.events
            .insert(handle.addr(), Event { clock: self.frontier(stream), polls: 0, ..event });
        Ok(())
    }

    pub(crate) fn wait_for_event(&mut self, stream: Id, handle: CUevent) -> Result {
        let event = self.event(handle)?;
        if event.point.is_some() || self.queue(stream).point.is_some() {
            return self.wait_in_capture(stream, event.point);
        }
        self.hold(stream, &event.clock);
        Ok(())
    }

    /// One that the host may wait for.
    fn live_event(&mut self, handle: CUevent) -> Result<Event> {
        let event = self.event(handle)?;
        if let Some(point) = &event.point {
            self.spoil(point.graph, CUDA_ERROR_CAPTURED_EVENT, "the host's wait for an event")?;
        }
        Ok(event)
    }

    pub(crate) fn synchronize_event(&mut self, handle: CUevent) -> Result {
        self.live_event(handle).and_then(|event| self.wait_on_host(&event.clock))
    }

    pub(crate) fn query_event(&mut self, handle: CUevent) -> Result {
        let mut event = self.live_event(handle)?;
        let outcome = self.poll(&event.clock, &mut event.polls);
        self.events.insert(handle.addr(), event);
        outcome
    }

    /// In milliseconds of the simulator's clock, which keeps order and nothing else.
    pub(crate) fn elapsed(&self, start: CUevent, end: CUevent) -> Result<f32> {
        let (Some(start), Some(end)) = (self.event(start)?.time, self.event(end)?.time) else {
            return fail(
                CUDA_ERROR_INVALID_HANDLE,
                "an event is untimed, or has not been recorded",
            );
        };
        match [start, end].map(|time| time.load(Relaxed)) {
            [0, _] | [_, 0] => Err(CUDA_ERROR_NOT_READY.into()),
            [start, end] => Ok((end as i64 - start as i64) as f32 / 1e6),
        }
    }
}
