//! Words the mistakes that are found inside a kernel, as a compiler would.

use super::shared::Conflict;
use super::unwritten::Origin;
use super::{Lanes, Misuse};
use crate::FindingKind;
use crate::ptx::Program;

/// What a message needs to know of the block.
pub(super) struct Site<'a> {
    pub(super) program: &'a Program,
    pub(super) block: [u32; 3],
    pub(super) block_size: [u32; 3],
    /// Each kind is reported once for each launch.
    pub(super) reported: Vec<FindingKind>,
    /// The report of an unwritten read, which is held back until the launch has ended.
    pub(super) unwritten: Option<String>,
}

impl Site<'_> {
    /// Returns the report of an unwritten read, unless a missing barrier or wait explains it.
    pub(super) fn take_unwritten(&mut self) -> Option<String> {
        let causes = [FindingKind::Race, FindingKind::EarlyRead];
        self.unwritten.take().filter(|_| !causes.iter().any(|kind| self.reported.contains(kind)))
    }

    /// One access, as two lines.
    fn access(&self, pc: usize, thread: usize, action: &str) -> String {
        let ([x, y, z], [width, height, _]) =
            (self.block, self.block_size.map(|size| size as usize));
        let thread = format!(
            "({}, {}, {})",
            thread % width,
            thread / width % height,
            thread / width / height
        );
        format!(
            "\n  --> {}\n      thread {thread} of block ({x}, {y}, {z}) {action}",
            self.program.place(pc)
        )
    }
}

impl Lanes<'_, '_> {
    fn report(&mut self, kind: FindingKind, message: impl FnOnce(&Self) -> String) {
        if !self.site.reported.contains(&kind) {
            self.site.reported.push(kind);
            let message = message(self);
            self.device.report(kind, message);
        }
    }

    #[cold]
    pub(super) fn report_misuse(&mut self, lane: usize, misuse: &Misuse) {
        let (kind, action) = &**misuse;
        let headline = match kind {
            FindingKind::EarlyRead => "uses memory before it has waited for the kernel ahead of it",
            _ => "does not keep to the views that it was given",
        };
        self.report(*kind, |l| headline.to_owned() + &l.site.access(l.pc, l.thread(lane), action));
    }

    #[cold]
    pub(super) fn report_conflict(&mut self, Conflict { kind, offset, accesses }: Conflict) {
        let (headline, help) = match kind {
            FindingKind::EarlyRead => (
                "reads the target of an asynchronous copy too early",
                "wait for the copy's group or its mbarrier first",
            ),
            _ => ("has a race in shared memory", "put `__syncthreads()` between the two"),
        };
        self.report(kind, |lanes| {
            let [first, second] = accesses.map(|access| {
                let verb = if access.writes { "writes" } else { "reads" };
                let action = format!("{verb} byte {offset} of shared memory");
                lanes.site.access(access.pc as usize, access.thread.into(), &action)
            });
            format!("{headline}{first}{second}\n  help: {help}")
        });
    }

    #[cold]
    pub(super) fn report_unwritten(&mut self, origin: Origin, lane: usize, address: u64) {
        if self.site.unwritten.is_some() {
            return;
        }
        let read =
            format!("reads byte {} of shared memory, which nothing has written", origin.offset);
        let write =
            format!("stores a value that depends on it at {}", self.device.describe(address));
        self.site.unwritten = Some(
            "computes a result from unwritten shared memory".to_owned()
                + &self.site.access(origin.pc as usize, origin.thread.into(), &read)
                + &self.site.access(self.pc, self.thread(lane), &write),
        );
    }
}
