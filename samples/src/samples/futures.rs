//! Awaits a stream, an event and downloads. Any executor will do, tokio's or this small one.

use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};

use anyhow::{Result, ensure};
use cuda_safe::{Context, Launch};

use super::spaced;

async fn work() -> Result<()> {
    let ctx = Context::primary(0)?;
    let (stream, uploaded) = (ctx.new_stream()?, ctx.new_event()?);
    let mut values = stream.upload(&[0, 1, 2, 3])?;
    stream.record(&uploaded)?;

    // Each future stands for the buffer as it is at that point, and borrows nothing.
    let mut downloads = Vec::new();
    for _ in 0..3 {
        // SAFETY: the kernel touches 4 elements, and the buffer has 4.
        unsafe { cuda_kernels::increment(&stream, Launch::linear(4), &mut values, 10, 4)? };
        downloads.push(stream.download_async(&values));
    }
    drop(values);

    uploaded.synchronize_async().await?;
    println!("the upload has run");
    for (download, first) in downloads.into_iter().zip([10, 20, 30]) {
        let values = download.await?;
        println!("downloaded: {}", spaced(&values));
        ensure!(values.into_iter().eq(first..first + 4), "they should start at {first}");
    }
    stream.synchronize_async().await?;
    println!("the stream is idle");
    Ok(stream.synchronize()?)
}

struct Sleeper(Thread);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The thread sleeps whenever the task is waiting for the GPU.
pub(super) fn run() -> Result<()> {
    let (waker, mut work) = (Waker::from(Arc::new(Sleeper(thread::current()))), pin!(work()));
    loop {
        match work.as_mut().poll(&mut task::Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => thread::park(),
        }
    }
}
