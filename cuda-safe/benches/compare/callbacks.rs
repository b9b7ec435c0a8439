//! How soon host code runs when all that comes before it is a wait for another stream.
//!
//! Left to itself the driver can take 100 ms to notice that such a wait has ended.

use std::ffi::c_void;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use cuda_safe::sys::driver::cuLaunchHostFunc;
use cuda_safe::{Context, Until, check};

use crate::race::{Races, Side, Work, timed};

unsafe extern "C" fn report(sender: *mut c_void) {
    // SAFETY: it points to a sender that outlives the stream's work.
    _ = unsafe { &*sender.cast::<Sender<()>>() }.send(());
}

pub(crate) fn run(races: &mut Races, ctx: &Context) -> Result<()> {
    let (first, second, event) = (ctx.new_stream()?, ctx.new_stream()?, ctx.new_event()?);
    let (gate, (sender, receiver), mut round) = (ctx.new_host_flag::<u32>()?, mpsc::channel(), 0);
    for (name, is_callback) in
        [("callback behind another stream", true), ("host function behind another stream", false)]
    {
        races.run(name, Work::Calls(1), &Side::TWO, |side| {
            round += 1;
            first.wait_value(&gate, Until::AtLeast(round))?;
            let (own, raw) = (sender.clone(), (&raw const sender).cast_mut().cast());
            let queued = first.record(&event).and(second.wait(&event)).and_then(|()| match side {
                // SAFETY: the turn waits for the stream, and the function makes no CUDA call.
                Side::Raw => unsafe {
                    check!(cuLaunchHostFunc(second.as_raw(), Some(report), raw))
                },
                _ if is_callback => second.add_callback(move |_| _ = own.send(())),
                _ => second.launch_host(move || _ = own.send(())),
            });
            // The driver's thread goes to sleep meanwhile.
            thread::sleep(Duration::from_millis(2));
            let delay = timed(|| {
                gate.store(round);
                queued?;
                Ok(receiver.recv_timeout(Duration::from_secs(10))?)
            });
            second.synchronize()?;
            delay
        });
    }
    Ok(())
}
