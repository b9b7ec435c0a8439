//! Each test stalls one stream, so that the work would run in the wrong order without its wait.

use cuda_safe::{Launch, Module};
use cuda_tests::{STALL_MS, gpu, in_child, kernels, stall};

use crate::one;

#[test]
fn a_read_waits_for_the_writer() {
    let gpu = gpu();
    let [mut x, mut y] = [(); 2].map(|()| gpu.a.zeros::<i32>(1).unwrap());
    gpu.b.fill(&mut y, 0).unwrap();
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut x, 5, STALL_MS) }.unwrap();
    gpu.b.copy(&x, &mut y).unwrap();
    assert_eq!(gpu.b.download(&y).unwrap(), [5]);
}

#[test]
fn a_write_waits_for_the_writer() {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(1).unwrap();
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut x, 5, STALL_MS) }.unwrap();
    gpu.b.fill(&mut x, 6).unwrap();
    gpu.b.synchronize().unwrap();
    gpu.a.synchronize().unwrap();
    assert_eq!(gpu.b.download(&x).unwrap(), [6]);
}

#[test]
fn a_write_on_the_writers_own_stream_waits_for_every_reader() {
    let gpu = gpu();
    let c = gpu.ctx.new_stream().unwrap();
    let mut x = gpu.a.upload(&[1]).unwrap();
    let (mut slow, mut quick) = (gpu.b.zeros::<i32>(1).unwrap(), c.zeros::<i32>(1).unwrap());
    stall(&gpu.b);
    gpu.b.copy(&x, &mut slow).unwrap();
    c.copy(&x, &mut quick).unwrap();
    gpu.a.fill(&mut x, 2).unwrap();
    gpu.a.synchronize().unwrap();
    assert_eq!([&slow, &quick, &x].map(|m| c.download(m).unwrap()[0]), [1, 1, 2]);
}

#[test]
fn another_stream_waits_for_the_allocation_itself() {
    let gpu = gpu();
    let stalled = gpu.ctx.new_event().unwrap();
    stall(&gpu.a);
    gpu.a.record(&stalled).unwrap();
    let mut x = unsafe { gpu.a.uninit::<i32>(1) }.unwrap();
    gpu.b.fill(&mut x, 1).unwrap();
    gpu.b.synchronize().unwrap();
    assert!(stalled.is_done().unwrap());
}

#[test]
fn a_free_waits_for_a_reader_on_another_stream() {
    let gpu = gpu();
    let x = gpu.a.upload(&[1; 1024]).unwrap();
    let (mut on_a, mut on_b) =
        (gpu.a.zeros::<i32>(1024).unwrap(), gpu.b.zeros::<i32>(1024).unwrap());
    stall(&gpu.b);
    gpu.b.copy(&x, &mut on_b).unwrap();
    gpu.a.copy(&x, &mut on_a).unwrap();
    drop(x);
    let _in_its_place = gpu.a.upload(&[2; 1024]).unwrap();
    gpu.a.synchronize().unwrap();
    assert_eq!(gpu.b.download(&on_b).unwrap(), [1; 1024]);
}

#[test]
fn the_host_waits_before_changing_pinned_memory_that_is_being_uploaded() {
    let gpu = gpu();
    let mut pinned = gpu.ctx.pinned::<i32>(1 << 18).unwrap();
    let mut device = gpu.a.zeros::<i32>(1 << 18).unwrap();
    for by_copy in [false, true] {
        pinned.write().unwrap().fill(1);
        stall(&gpu.a);
        gpu.a.copy(&pinned, &mut device).unwrap();
        if by_copy {
            gpu.b.copy(&vec![2; 1 << 18], &mut pinned).unwrap();
        } else {
            pinned.write().unwrap().fill(2);
        }
        assert!(gpu.a.download(&device).unwrap() == vec![1; 1 << 18]);
    }
}

#[test]
fn the_host_waits_before_reading_pinned_memory_that_is_being_written() {
    let gpu = gpu();
    let mut pinned = gpu.ctx.pinned::<i32>(1).unwrap();
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut pinned, 5, STALL_MS) }.unwrap();
    assert_eq!(pinned.read().unwrap(), [5]);
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut pinned, 6, STALL_MS) }.unwrap();
    assert_eq!(gpu.b.download(&pinned).unwrap(), [6]);
}

#[test]
fn dropped_pinned_memory_outlasts_its_upload() {
    let gpu = gpu();
    let mut pinned = gpu.ctx.pinned::<i32>(1024).unwrap();
    pinned.write().unwrap().fill(4);
    stall(&gpu.a);
    let device = gpu.a.upload(&pinned).unwrap();
    drop(pinned);
    let _in_its_place = gpu.ctx.pinned::<i32>(1024).unwrap();
    assert_eq!(gpu.a.download(&device).unwrap(), [4; 1024]);
}

#[test]
fn overlapping_views_are_ordered() {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(6).unwrap();
    stall(&gpu.a);
    gpu.a.fill(&mut x.slice_mut(..4).unwrap(), 1).unwrap();
    gpu.b.fill(&mut x.slice_mut(3..).unwrap(), 2).unwrap();
    gpu.b.synchronize().unwrap();
    assert_eq!(gpu.b.download(&x).unwrap(), [1, 1, 1, 2, 2, 2]);
}

#[test]
fn an_alias_counts_as_a_write_even_where_it_is_only_read() {
    let gpu = gpu();
    let (mut x, mut out) = (gpu.a.zeros::<f32>(1).unwrap(), gpu.a.zeros::<i32>(1).unwrap());
    let stalled = gpu.ctx.new_event().unwrap();
    gpu.b.download(&x).unwrap();
    stall(&gpu.a);
    gpu.a.record(&stalled).unwrap();
    unsafe { kernels::is_null(&gpu.a, one(), x.alias(), &mut out) }.unwrap();
    gpu.b.download(&x).unwrap();
    assert!(stalled.is_done().unwrap());
}

#[test]
fn memory_named_by_the_launch_is_ordered() {
    let gpu = gpu();
    let mut target = gpu.a.zeros::<i32>(1).unwrap();
    let address = target.device_ptr();
    let table = gpu.b.upload(&[address]).unwrap();
    let mut out = gpu.b.zeros::<i32>(1).unwrap();
    unsafe {
        kernels::delayed_store(&gpu.a, one().writes(&mut target), address, 5, STALL_MS).unwrap();
        kernels::gather(&gpu.b, one().reads(&target), table.cast::<u64>().unwrap(), &mut out)
            .unwrap();
    }
    assert_eq!(gpu.b.download(&out).unwrap(), [5]);
}

#[test]
fn a_dropped_stream_still_orders_its_buffers() {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(1).unwrap();
    unsafe { kernels::delayed_store(&gpu.ctx.new_stream().unwrap(), one(), &mut x, 5, STALL_MS) }
        .unwrap();
    assert_eq!(gpu.a.download(&x).unwrap(), [5]);
}

#[test]
fn forgetting_a_view_or_a_stream_loses_no_wait() {
    in_child(|| {
        let gpu = gpu();
        let stream = gpu.ctx.new_stream().unwrap();
        let mut pinned = gpu.ctx.pinned::<i32>(1).unwrap();
        let mut view = std::mem::ManuallyDrop::new(pinned.slice_mut(..).unwrap());
        unsafe { kernels::delayed_store(&stream, one(), &mut *view, 5, STALL_MS) }.unwrap();
        std::mem::forget(stream);
        assert_eq!(pinned.read().unwrap(), [5]);
    });
}

#[test]
fn a_module_stays_loaded_until_its_kernels_have_run() {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(1).unwrap();
    let module = Module::from_ptx(&gpu.ctx, kernels::PTX).unwrap();
    let store = module.kernel::<(*mut i32, i32, u32)>("delayed_store").unwrap();
    drop(module);
    stall(&gpu.a);
    unsafe { store.launch(&gpu.a, one(), (&mut x, 5, 0)) }.unwrap();
    drop(store);
    assert!(gpu.a.is_done().unwrap());
    assert_eq!(gpu.a.download(&x).unwrap(), [5]);
}

#[test]
fn a_buffer_passed_back_and_forth_stays_ordered_through_runs_of_any_length() {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(1).unwrap();
    let runs = [1, 1, 15, 16, 17, 1, 40, 2, 70, 1];
    for (run, stream) in runs.into_iter().zip([&gpu.a, &gpu.b].into_iter().cycle()) {
        for step in 1..=run {
            if step == run {
                unsafe { kernels::delay(stream, one(), 5) }.unwrap();
            }
            unsafe { cuda_kernels::sum_self(stream, Launch::linear(1), &mut x, 1) }.unwrap();
        }
        unsafe { cuda_kernels::increment(stream, Launch::linear(1), &mut x, 1000, 1) }.unwrap();
    }
    assert_eq!(gpu.b.download(&x).unwrap(), [runs.iter().sum::<i32>() + 10_000]);
}

#[test]
fn hundreds_of_views_on_hundreds_of_streams_stay_ordered() {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(600).unwrap();
    stall(&gpu.b);
    for (mut element, value) in x.chunks_mut(1).unwrap().zip(0..) {
        let stream = if value % 3 == 0 { gpu.ctx.new_stream().unwrap() } else { gpu.b.clone() };
        gpu.a.synchronize().unwrap();
        stream.fill(&mut element, value).unwrap();
    }
    assert!(gpu.a.download(&x).unwrap().into_iter().eq(0..600));
}
