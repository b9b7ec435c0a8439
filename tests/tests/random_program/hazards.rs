//! Mistakes that programs make. Each must fail, or else do what a reader of the code would expect.

use std::collections::HashSet;

use cuda_safe::{ErrorKind, Result, Stream, Until, outside_capture};

use super::deferred::Op;
use super::{Memory, Program};

impl Program {
    /// Queues work on a stream that is not being recorded. If that succeeds, every replay must have it.
    pub(super) fn stray_from_a_capture(
        &mut self,
        older_items: &HashSet<u64>,
        recorded: &mut Vec<Op>,
    ) -> Result<()> {
        let op = self.draw();
        if !older_items.contains(&op.id) || op.range.is_empty() {
            return Ok(());
        }
        match self.queue(&self.streams[1].clone(), &op) {
            Err(error) if error.kind() == ErrorKind::Capture => Ok(()),
            outcome => outcome.map(|()| recorded.push(op)),
        }
    }

    /// The host can read pinned memory exactly if the capture has not written it.
    pub(super) fn read_in_a_capture(&mut self, recorded: &[Op]) {
        for item in &self.items {
            let Memory::Pinned(pinned) = &item.memory else { continue };
            let written = recorded.iter().any(|op| op.id == item.id && !op.range.is_empty());
            match pinned.read() {
                Ok(seen) => assert!(!written && seen == item.model),
                Err(error) => assert!(written && error.kind() == ErrorKind::Capture, "{error}"),
            }
        }
    }

    pub(super) fn work_outside_a_capture(&mut self) -> Result<()> {
        let (op, stream) = (self.draw(), self.rng.choice(&self.streams).unwrap().clone());
        outside_capture(|| self.queue(&stream, &op))?;
        self.apply(vec![op]);
        Ok(())
    }

    /// Drops a flag that a stream is waiting for. What that stream writes is an error until it has been
    /// overwritten.
    pub(super) fn abandon_a_consumer(&mut self, stream: &Stream) -> Result<()> {
        let (flag, consumer, op) =
            (self.ctx.new_flag::<u32>()?, self.ctx.new_stream()?, self.draw());
        consumer.wait_value(&flag, Until::AtLeast(1)).and(self.queue(&consumer, &op))?;
        assert_eq!(cuda_safe::close(flag).unwrap_err().kind(), ErrorKind::Abandoned);
        let item = self.items.iter_mut().find(|item| item.id == op.id).unwrap();
        let seen = stream.download(&item.part(op.range.clone())?).map_err(|error| error.kind());
        assert_eq!(seen, if op.range.is_empty() { Ok(vec![]) } else { Err(ErrorKind::Abandoned) });
        item.model[op.range.clone()].fill(7);
        stream.fill(&mut item.all().slice_mut(op.range)?, 7)
    }
}
