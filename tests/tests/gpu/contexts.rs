use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, thread};

use cuda_safe::sys::driver::{self, CUcontext};
use cuda_safe::{Attribute, Context, Device, Launch, Limit, Module, Version, check, runtime};
use cuda_tests::{gpu, stall};

use crate::assert_refused;

fn current() -> CUcontext {
    let mut raw = ptr::null_mut();
    unsafe { check!(driver::cuCtxGetCurrent(&mut raw)) }.unwrap();
    raw
}

#[test]
fn a_device_is_described_as_the_runtime_describes_it() {
    let gpu = gpu();
    let device = gpu.ctx.device();
    let properties = runtime::device_properties(device).unwrap();
    let name = unsafe { std::ffi::CStr::from_ptr(properties.name.as_ptr()) };
    assert_eq!(device.name().unwrap(), name.to_str().unwrap());
    assert_eq!(device.uuid().unwrap().to_bytes(), properties.uuid.bytes.map(|byte| byte as u8));
    assert_eq!(device.uuid().unwrap().to_string().len(), 40);
    assert!(device.pci_bus_id().unwrap().contains(&format!(":{:02X}:", properties.pciBusID)));
    assert_eq!(device.total_bytes().unwrap(), properties.totalGlobalMem);
    assert_eq!(
        device.compute_capability().unwrap().to_string(),
        format!("{}.{}", properties.major, properties.minor)
    );
    assert_eq!(device.attribute(Attribute::WARP_SIZE).unwrap(), 32);
    assert_eq!(
        device.attribute(driver::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID.into()).unwrap(),
        properties.pciBusID
    );
    assert_eq!(runtime::current_device().unwrap(), device);
    assert_eq!(Device::all().unwrap().len(), Device::count().unwrap());
    runtime::synchronize().unwrap();
}

#[test]
fn versions_agree() {
    let _gpu = gpu();
    assert_eq!(Version::runtime().unwrap(), Version::HEADERS);
    assert!(Version::driver().unwrap() >= Version::new(Version::HEADERS.major(), 0));
}

#[test]
fn a_device_that_is_not_there_is_refused() {
    let _gpu = gpu();
    assert_refused(Device::new(Device::count().unwrap()), "there is no device");
    assert_refused(Context::primary(usize::MAX), "there is no device");
}

#[test]
fn limits_and_free_memory_can_be_read_and_changed() {
    let gpu = gpu();
    let ctx = gpu.ctx.device().new_context().unwrap();
    let larger = ctx.limit(Limit::STACK_SIZE).unwrap() + 1024;
    ctx.set_limit(Limit::STACK_SIZE, larger).unwrap();
    assert_eq!(ctx.limit(Limit::STACK_SIZE).unwrap(), larger);
    let memory = ctx.memory_info().unwrap();
    assert!(0 < memory.free && memory.free <= memory.total);
}

#[test]
fn the_primary_context_is_the_runtimes() {
    let gpu = gpu();
    assert_eq!(current(), gpu.ctx.as_raw());
    assert_eq!(Context::primary(0).unwrap(), gpu.ctx);
}

#[test]
fn every_call_restores_a_foreign_context() {
    let gpu = gpu();
    let own = gpu.ctx.device().new_context().unwrap();
    assert_eq!(current(), gpu.ctx.as_raw());
    for (ours, foreign) in [(&own, &gpu.ctx), (&gpu.ctx, &own)] {
        let work = || {
            let stream = ours.new_stream().unwrap();
            let mut buffer = stream.upload(&vec![1; 1 << 20]).unwrap();
            unsafe { cuda_kernels::sum_self(&stream, Launch::linear(2), &mut buffer, 2) }.unwrap();
            assert_eq!(stream.download(&buffer).unwrap()[..3], [2, 2, 1]);
            assert!(stream.zeros::<u8>(1 << 46).is_err());
            assert!(
                catch_unwind(AssertUnwindSafe(|| ours.with_current(|| panic!("on purpose"))))
                    .is_err()
            );
            assert_eq!(ours.with_current(current).unwrap(), ours.as_raw());
            drop((buffer, stream));
            current()
        };
        assert_eq!(foreign.with_current(work).unwrap(), foreign.as_raw());
    }
}

#[test]
fn a_context_of_its_own_is_never_left_current() {
    let gpu = gpu();
    let own = gpu.ctx.device().new_context().unwrap();
    let left_current = thread::spawn(move || {
        own.synchronize().unwrap();
        current().addr()
    });
    assert_eq!(left_current.join().unwrap(), 0);
}

#[test]
fn a_buffer_outlives_the_handles_that_made_it_and_is_dropped_on_another_thread() {
    let gpu = gpu();
    let buffer =
        gpu.ctx.device().new_context().unwrap().new_stream().unwrap().upload(&[7, 8]).unwrap();
    let read =
        thread::spawn(move || buffer.context().new_stream().unwrap().download(&buffer).unwrap());
    assert_eq!(read.join().unwrap(), [7, 8]);
}

#[test]
fn device_memory_crosses_contexts_only_by_a_copy() {
    let gpu = gpu();
    let other = gpu.ctx.device().new_context().unwrap().new_stream().unwrap();
    let module = Module::from_ptx(&gpu.ctx, cuda_tests::kernels::PTX).unwrap();
    let (mut here, mut there) = (gpu.a.zeros::<i32>(4).unwrap(), other.zeros::<i32>(4).unwrap());
    let mut pinned = gpu.ctx.pinned::<i32>(4).unwrap();
    stall(&gpu.a);
    gpu.a.fill(&mut here, 9).unwrap();
    other.copy(&here, &mut there).unwrap();
    other.copy(&there, &mut pinned).unwrap();
    assert_eq!(pinned.read().unwrap(), [9; 4]);

    other.copy(&there, &mut here).unwrap();
    assert_refused(other.fill(&mut here, 0), "another context");
    assert_refused(other.download(&here), "another context");
    // It is refused too when the stream has had the buffer for so long that nothing needs ordering.
    (0..100).try_for_each(|_| other.copy(&there, &mut here)).unwrap();
    assert_refused(other.fill(&mut here, 0), "another context");
    let delay = module.kernel::<(u32,)>("delay").unwrap();
    assert_refused(unsafe { delay.launch(&other, crate::one(), (0,)) }, "another context");
}

#[test]
fn profiler_ranges_nest() {
    let gpu = gpu();
    let outer = gpu.ctx.profiler_range().unwrap();
    let inner = gpu.ctx.profiler_range().unwrap();
    assert!(cuda_safe::close((outer, inner)).is_ok());
}
