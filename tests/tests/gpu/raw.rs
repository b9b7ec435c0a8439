use std::ptr;
use std::sync::Arc;

use cuda_safe::sys::driver::*;
use cuda_safe::sys::runtime::{cudaMalloc, cudaMemsetAsync};
use cuda_safe::{Buffer, Context, Event, Module, Pinned, Stream, check};
use cuda_tests::{STALL_MS, gpu, kernels, stall};

use crate::{assert_refused, one};

#[test]
fn every_owning_type_survives_a_trip_through_its_raw_handle() -> cuda_safe::Result<()> {
    let gpu = gpu();
    for ctx in [gpu.ctx.clone(), gpu.ctx.device().new_context()?] {
        unsafe {
            let ctx = Context::from_raw(ctx.into_raw()?)?;
            let stream = Stream::from_raw(&ctx, ctx.new_stream()?.into_raw()?)?;
            let event = Event::from_raw(&ctx, ctx.new_event()?.into_raw()?)?;
            let module = Module::from_raw(&ctx, Module::from_ptx(&ctx, kernels::PTX)?.into_raw()?)?;
            let mut pinned = Pinned::from_raw(&ctx, ctx.pinned::<i32>(2)?.into_raw()?, 2)?;
            let mut buffer =
                Buffer::<i32>::from_raw(&stream, stream.upload(&[1, 2])?.into_raw()?, 2)?;

            let store = module.kernel::<(*mut i32, i32, u32)>("delayed_store")?;
            store.launch(&stream, one(), (&mut buffer, 5, 0))?;
            stream.copy(&buffer, &mut pinned)?;
            stream.record(&event)?;
            assert_eq!((pinned.read()?.to_vec(), ctx.device()), (vec![5, 2], gpu.ctx.device()));
            cuda_safe::close((ctx, stream, event, module, store, pinned, buffer))?;
        }
    }
    gpu.a.synchronize()
}

#[test]
fn a_borrowed_handle_is_not_destroyed_and_keeps_its_owner_alive() -> cuda_safe::Result<()> {
    let gpu = gpu();
    let (event, module) = (gpu.ctx.new_event()?, Module::from_ptx(&gpu.ctx, kernels::PTX)?);
    let (buffer, pinned) = (gpu.a.upload(&[3])?, gpu.ctx.pinned::<i32>(1)?);
    let owner = Arc::new(());
    unsafe {
        let ctx = Context::borrow_raw(gpu.ctx.as_raw(), owner.clone())?;
        let stream = Stream::borrow_raw(&ctx, gpu.a.as_raw(), owner.clone())?;
        let from = Buffer::<i32>::borrow_raw(&stream, buffer.as_raw(), 1, owner.clone())?;
        let mut to = Pinned::borrow_raw(&ctx, pinned.as_raw(), 1, owner.clone())?;
        let _event = Event::borrow_raw(&ctx, event.as_raw(), owner.clone())?;
        let _module = Module::borrow_raw(&ctx, module.as_raw(), owner.clone())?;
        stall(&stream);
        stream.copy(&from, &mut to)?;
        drop((ctx, stream));
        assert_eq!(Arc::strong_count(&owner), 6);
    }
    assert_eq!((Arc::strong_count(&owner), pinned.read()?[0]), (1, 3));
    gpu.a.record(&event)?;
    module.kernel::<(u32,)>("delay")?;
    cuda_safe::close((event, module, buffer, pinned))
}

#[test]
fn into_raw_waits_for_pending_work() {
    let gpu = gpu();
    let mut pinned = gpu.ctx.pinned::<i32>(1).unwrap();
    unsafe {
        kernels::delayed_store(&gpu.a, one(), &mut pinned, 5, STALL_MS).unwrap();
        let raw = pinned.into_raw().unwrap();
        assert_eq!(*raw, 5);
        check!(cuMemFreeHost(raw.cast())).unwrap();
    }
}

#[test]
fn the_runtimes_memory_is_adopted_behind_its_pending_work() {
    let gpu = gpu();
    let mut raw = ptr::null_mut();
    let buffer = unsafe {
        check!(cudaMalloc(&mut raw, 4)).unwrap();
        stall(&gpu.a);
        check!(cudaMemsetAsync(raw, 7, 4, gpu.a.as_raw())).unwrap();
        Buffer::<u8>::from_raw(&gpu.a, raw as u64, 4).unwrap()
    };
    assert_eq!(gpu.b.download(&buffer).unwrap(), [7; 4]);
}

#[test]
fn handles_that_cannot_work_are_refused() {
    let gpu = gpu();
    unsafe {
        assert_refused(Context::borrow_raw(ptr::null_mut(), ()), "null");
        assert_refused(Event::from_raw(&gpu.ctx, ptr::null_mut()), "null");
        assert_refused(Buffer::<u32>::from_raw(&gpu.a, 0, 1), "null");
        assert_refused(Buffer::<u32>::from_raw(&gpu.a, 0x1002, 1), "divisible by 4");
        assert_eq!(Stream::from_raw(&gpu.ctx, ptr::null_mut()).unwrap(), gpu.ctx.default_stream());
    }
}
