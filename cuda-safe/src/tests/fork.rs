//! A lock is seldom taken at the instant of a fork, so here the child fails on any that it asks for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::{self, Poll, Waker};

use crate::callback::Pending;
use crate::context::Context;
use crate::copy::StagingOptions;
use crate::error::Result;
use crate::flag::Until;
use crate::kernel::{Launch, Module};
use crate::memory::Buffer;
use crate::texture::{Sampling, Shape, Texture};

const PTX: &str = ".version 8.0\n.target sm_75\n.address_size 64\n.entry k(.param .u64 p) { ret; }";

/// The parent goes on to drop what `body` owns.
fn in_fork(body: impl FnOnce()) {
    let (mut status, child) = (-1, unsafe { libc::fork() });
    if child == 0 {
        unsafe { libc::alarm(10) };
        unsafe { libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into()) };
    }
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0, "the child failed, and with --nocapture says where");
}

#[track_caller]
fn refused<T>(outcome: Result<T, impl std::fmt::Display>) {
    let text = outcome.err().expect("it succeeded").to_string();
    assert!(text.contains("after `fork`"), "{text}");
}

fn poll<T>(pending: Pending<T>) -> Result<T> {
    match pin!(pending).poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => panic!("nothing would wake it"),
    }
}

fn own_context() -> Result<Context> {
    cuda_sim::install();
    crate::device::Device::new(0)?.new_context()
}

#[test]
fn streams_events_flags_and_futures_take_no_lock_in_a_child() -> Result<()> {
    let (ctx, lone) = (own_context()?, own_context()?);
    let (s, event, flag) = (ctx.new_stream()?, ctx.new_event()?, ctx.new_flag::<u32>()?);
    let (range, pending) = (ctx.profiler_range()?, s.synchronize_async());
    s.synchronize()?;
    in_fork(move || {
        let _ = format!("{pending:?}");
        refused(poll(pending));
        refused(poll(event.synchronize_async()));
        refused(s.record(&event));
        refused(s.wait(&event));
        refused(event.is_done());
        refused(event.elapsed_since(&event));
        refused(s.write_value(&flag, 1));
        refused(s.wait_value(&flag, Until::AtLeast(1)));
        refused(ctx.default_stream().synchronize());
        refused(ctx.enable_peer_access(&lone));
        refused(ctx.profiler_range());
        assert_eq!((ctx.staging(), ctx.staging_bytes()), (StagingOptions::off(), 0));
        crate::error::set_drop_hook(|_| {});
        drop(range);
    });
    Ok(())
}

#[test]
fn memory_modules_and_graphs_take_no_lock_in_a_child() -> Result<()> {
    let ctx = own_context()?;
    let (s, other) = (ctx.new_stream()?, ctx.new_stream()?);
    let (mut x, mut pinned, pool) = (s.upload(&[1_u32])?, ctx.pinned::<u32>(1)?, ctx.new_pool()?);
    let (graph, ()) = ctx.capture(|s| s.fill(&mut x, 1))?;
    s.replay(&graph).and(other.copy(&x, &mut pinned))?;
    let (guard, module) = (pinned.read()?, Module::from_ptx(&ctx, PTX)?);
    let kernel = module.kernel::<(*mut u32,)>("k")?;
    let array = s.new_array::<f32>(Shape::new([2]))?;
    let texture = Texture::new(&array, Sampling::new())?;
    let (mut growable, mut space) = (ctx.growable::<u32>(4)?, ctx.reserve::<u32>(4)?);
    let (page, _) = (ctx.new_physical(1)?, s.resize(&mut growable, 1)?);
    let mapped = growable.mapped_bytes();
    in_fork(move || {
        refused(unsafe { kernel.launch(&s, Launch::new(1, 1), (&mut growable,)) });
        refused(unsafe { Buffer::<u32>::borrow_raw(&s, x.as_raw(), 1, ()) });
        refused(space.map(&s, 0, page));
        refused(pool.trim(0));
        assert_eq!(growable.mapped_bytes(), mapped);
        drop((guard, graph, texture, array, module, space));
    });
    Ok(())
}

#[cfg(feature = "offload")]
#[test]
fn mapped_data_takes_no_lock_in_a_child() -> Result<()> {
    let (offload, data) = (crate::offload::Offload::new(&own_context()?.new_stream()?), [1, 2]);
    offload.region(|region| {
        let mapped = region.to(&data[..])?;
        let view = mapped.device()?;
        in_fork(|| {
            assert!(!offload.is_present(&data[..]));
            refused(mapped.device());
            refused(offload.region(|_| Ok(())));
            drop((view, format!("{region:?}")));
        });
        Ok(())
    })
}

#[cfg(feature = "nvtx")]
#[test]
fn names_take_no_lock_in_a_child() -> Result<()> {
    let stream = own_context()?.new_stream()?;
    in_fork(|| {
        crate::profiling::nvtx::name_thread("child");
        stream.set_name("inherited");
    });
    Ok(())
}
