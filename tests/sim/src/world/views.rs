//! Holds a kernel to the views that its launch has declared.

use std::ops::Range;
use std::sync::Arc;

use cuda_sys::checker::View;

use super::Thread;
use crate::FindingKind;
use crate::exec::{Launch, Misuse, Touch};
use crate::ptx::syntax::Slot;

pub(crate) fn expect_launch(views: Vec<View>) {
    Thread::with(|thread| thread.views = views);
}

/// Takes this thread's declaration, unless it was for a launch that never reached the driver.
pub(super) fn take(params: &[u8], slots: &[Slot], names: &[&str]) -> Arc<[(View, String)]> {
    let views = Thread::with(|thread| std::mem::take(&mut thread.views));
    let is_passed = |view: &View| {
        let starts =
            |slot: &Slot| params[slot.offset..].starts_with(&view.bytes.start.to_le_bytes());
        view.argument.is_none_or(|index| slots.get(index).is_some_and(starts))
    };
    let describe = |view: View| {
        let name = match view.argument.map(|index| (index, names.get(index).copied().unwrap_or("")))
        {
            Some((index, "")) => format!("argument {}", index + 1),
            Some((_, name)) => format!("the argument `{name}`"),
            None => "a view that the launch names".into(),
        };
        (view, name)
    };
    if views.iter().all(is_passed) {
        views.into_iter().map(describe).collect()
    } else {
        Arc::default()
    }
}

/// The views that a launch has of one allocation, or of one reservation.
#[derive(Default)]
pub(super) struct Views(Vec<(View, String)>);

impl Views {
    /// There are none if an untracked pointer leads into the allocation too, since that has no bounds.
    pub(super) fn of(launch: &Launch, allocation: Range<u64>) -> Self {
        let is_inside = |address: u64| (allocation.start..=allocation.end).contains(&address);
        let views = Vec::from_iter(
            launch.views.iter().filter(|(view, _)| is_inside(view.bytes.start)).cloned(),
        );
        let words = launch.params.as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word));
        let is_declared = |pointer: &u64| {
            let holds = |view: &View| {
                view.argument.is_none() && (view.bytes.start..=view.bytes.end).contains(pointer)
            };
            views.iter().any(|(view, _)| holds(view))
        };
        let pointers = words.filter(|word| is_inside(*word) && !is_declared(word));
        let is_argument = |(view, _): &&(View, String)| view.argument.is_some();
        let arguments =
            views.iter().filter(is_argument).filter(|(view, _)| !is_declared(&view.bytes.start));
        if pointers.count() > arguments.count() { Self::default() } else { Self(views) }
    }

    #[inline]
    pub(super) fn check(&mut self, address: u64, len: usize, touch: Touch) -> Option<Misuse> {
        let holds =
            |view: &View| view.bytes.start <= address && address + len as u64 <= view.bytes.end;
        let allows =
            |(view, _): &(View, String)| holds(view) && (view.writable || touch == Touch::Read);
        if self.0.is_empty() || self.0.iter().any(allows) {
            None
        } else {
            self.describe(address, len, touch)
        }
    }

    /// Blames the nearest view that allows such an access. Later accesses are let through.
    #[cold]
    fn describe(&mut self, address: u64, len: usize, touch: Touch) -> Option<Misuse> {
        let distance = |view: &View| {
            view.bytes
                .start
                .saturating_sub(address)
                .max((address + 1).saturating_sub(view.bytes.end))
        };
        let forbids = |view: &View| !view.writable && touch != Touch::Read;
        let nearest = |(view, _): &(View, String)| {
            (distance(view).saturating_sub(len as u64), forbids(view), distance(view))
        };
        let (view, name) = std::mem::take(&mut self.0).into_iter().min_by_key(nearest)?;
        let (offset, size) =
            (address.wrapping_sub(view.bytes.start) as i64, view.bytes.end - view.bytes.start);
        let fault =
            if forbids(&view) { "is read-only".into() } else { format!("has {size} bytes") };
        let action =
            format!("{} {len} bytes at offset {offset} of {name}, which {fault}", touch.verb());
        Some(Box::new((FindingKind::OutOfBounds, action)))
    }
}
