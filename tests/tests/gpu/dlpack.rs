//! DLPack, with this file's own reading of its layouts as the other library.

use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuda_safe::dlpack::Tensor;
use cuda_safe::sys::driver::cuMemcpyDtoDAsync;
use cuda_safe::{BFloat16, Error, Result, check};
use cuda_tests::{STALL_MS, gpu, kernels, stall, wait_until};

use crate::{assert_refused, bump, one};

#[derive(Clone, Copy)]
#[repr(C)]
struct Theirs {
    version: [u32; 2],
    owner: *const AtomicUsize,
    deleter: unsafe extern "C" fn(*mut Theirs),
    flags: u64,
    data: u64,
    device: [i32; 2],
    axes: i32,
    format: [u8; 4],
    shape: *const i64,
    strides: *const i64,
    offset: u64,
}

/// The integers at `data`, as 2 by 1 by 3. Its deleter counts.
fn theirs(data: u64, deleted: &AtomicUsize) -> Theirs {
    unsafe extern "C" fn count(tensor: *mut Theirs) {
        unsafe { &*Box::from_raw(tensor).owner }.fetch_add(1, Ordering::Relaxed);
    }
    Theirs {
        version: [1, 7],
        owner: deleted,
        deleter: count,
        flags: 0,
        data,
        device: [2, 0],
        axes: 3,
        format: [0, 32, 1, 0],
        shape: const { &[2_i64, 1, 3] }.as_ptr(),
        strides: const { &[3_i64, 99, 1] }.as_ptr(),
        offset: 0,
    }
}

#[track_caller]
fn take(tensor: Theirs) -> Result<Tensor> {
    unsafe { Tensor::from_raw(Box::into_raw(Box::new(tensor)).cast()) }
}

#[test]
fn an_export_follows_our_work_and_its_deleter_follows_theirs() -> Result<()> {
    let gpu = gpu();
    let (mut x, seen) = (gpu.a.zeros::<i32>(6)?, gpu.b.zeros::<i32>(2)?);
    let (address, other) = (x.as_raw(), gpu.b.as_raw());
    unsafe {
        kernels::delayed_store(&gpu.a, one(), &mut x, 5, STALL_MS)?;
        let raw = gpu.b.export_tensor(x, &[2, 3])?.into_raw().cast::<Theirs>();
        let tensor = *raw;
        assert_eq!(
            (tensor.version[0], tensor.flags, tensor.data, tensor.offset),
            (1, 0, address, 0)
        );
        assert_eq!((tensor.device, tensor.axes, tensor.format), ([2, 0], 2, [0, 32, 1, 0]));
        assert_eq!(
            [tensor.shape, tensor.strides].map(|two| *two.cast::<[i64; 2]>()),
            [[2, 3], [3, 1]]
        );
        check!(cuMemcpyDtoDAsync(seen.as_raw(), address, 4, other))?;
        stall(&gpu.b);
        check!(cuMemcpyDtoDAsync(seen.as_raw() + 4, address, 4, other))?;
        (tensor.deleter)(raw);
    }
    let _in_its_place = gpu.a.upload(&[9; 6])?;
    assert_eq!(gpu.b.download(&seen)?, [5, 5]);

    // This has no free to queue, so its deleter must wait.
    let mut lender = gpu.a.upload(&[6])?;
    unsafe {
        let lent = cuda_safe::Buffer::<i32>::borrow_raw(&gpu.a, lender.as_raw(), 1, ())?;
        let tensor = gpu.b.export_tensor(lent, &[])?;
        stall(&gpu.b);
        check!(cuMemcpyDtoDAsync(seen.as_raw(), lender.as_raw(), 4, other))?;
        drop(tensor);
    }
    gpu.a.fill(&mut lender, 9).and(gpu.a.synchronize())?;
    assert_eq!(gpu.b.download(&seen)?, [6, 5]);
    Ok(())
}

#[test]
fn an_import_follows_their_work_and_its_deleter_is_called_once_after_ours() -> Result<()> {
    let (gpu, deleted) = (gpu(), AtomicUsize::new(0));
    let (mut memory, done) = (gpu.a.zeros::<i32>(7)?, gpu.ctx.new_event()?);
    unsafe { kernels::delayed_store(&gpu.a, one(), &mut memory.slice_mut(1..)?, 5, STALL_MS)? };
    let tensor = take(Theirs { offset: 4, ..theirs(memory.as_raw(), &deleted) })?;
    assert!(tensor.holds::<i32>() && !tensor.holds::<u32>() && !tensor.is_read_only());
    assert_eq!((tensor.shape(), tensor.device_index()), (&[2, 1, 3][..], Some(0)));
    let mut x = unsafe { gpu.a.import_tensor::<i32>(tensor)? };
    bump(&gpu.b, &mut x, 1)?;
    stall(&gpu.b);
    gpu.b.record(&done).and(bump(&gpu.b, &mut x, 1))?;
    assert_eq!(deleted.load(Ordering::Relaxed), 0);
    drop(x);
    assert_eq!((deleted.load(Ordering::Relaxed), done.is_done()?), (1, true));
    assert_eq!(gpu.a.download(&memory)?, [0, 7, 2, 2, 2, 2, 2]);

    let tensor =
        take(Theirs { flags: 1, strides: ptr::null(), ..theirs(memory.as_raw(), &deleted) })?;
    let mut constant = unsafe { gpu.a.import_tensor::<i32>(tensor)? };
    assert_eq!(gpu.b.download(&constant)?, [0, 7, 2, 2, 2, 2]);
    assert_refused(gpu.b.fill(&mut constant, 1), "protected against writing");
    assert_refused(gpu.b.export_tensor(constant, &[6]).map_err(Error::from), "protected");
    Ok(())
}

#[test]
fn a_wait_with_the_gil_held_ends_though_host_code_drops_a_tensor() -> Result<()> {
    static GIL: Mutex<()> = Mutex::new(());
    static DELETED: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn with_the_gil(tensor: *mut Theirs) {
        let _gil = GIL.lock();
        unsafe { &*Box::from_raw(tensor).owner }.fetch_add(1, Ordering::Relaxed);
    }
    let gpu = gpu();
    let memory = gpu.a.zeros::<i32>(6)?;
    let tensor = || take(Theirs { deleter: with_the_gil, ..theirs(memory.as_raw(), &DELETED) });
    for round in 1..=2 {
        let gil = GIL.lock();
        let (buffer, unused) = (unsafe { gpu.a.import_tensor::<i32>(tensor()?)? }, tensor()?);
        gpu.a.add_callback(move |_| drop(buffer))?;
        let mut unused = Some(unused);
        gpu.a.launch_host(move || drop(unused.take()))?;
        gpu.a.synchronize().and(gpu.ctx.synchronize())?;
        drop(gil);
        wait_until("both deleters have run", || DELETED.load(Ordering::Relaxed) == 2 * round);
    }
    Ok(())
}

#[test]
fn both_forms_convert_and_scalars_and_empty_tensors_pass() -> Result<()> {
    let gpu = gpu();
    for shape in [&[][..], &[0, 5], &[2, 2]] {
        let data = vec![BFloat16::from_f32(1.5); shape.iter().product()];
        let legacy = gpu.b.export_tensor(gpu.a.upload(&data)?, shape)?.into_legacy_raw();
        let tensor = unsafe { Tensor::from_raw(Tensor::from_legacy_raw(legacy)?.into_raw())? };
        assert_eq!(tensor.shape(), shape);
        assert_eq!(gpu.a.download(&unsafe { gpu.b.import_tensor::<BFloat16>(tensor)? })?, data);
    }
    drop(gpu.b.export_tensor(gpu.a.zeros::<u8>(1)?, &[1])?);
    gpu.ctx.synchronize()?;
    assert_eq!(gpu.ctx.pool()?.usage()?.used, 0);
    Ok(())
}

#[test]
fn what_does_not_fit_is_explained_and_neither_lost_nor_deleted_twice() -> Result<()> {
    let (gpu, deleted) = (gpu(), AtomicUsize::new(0));
    let mut memory = gpu.a.zeros::<i32>(6)?;
    let good = theirs(memory.as_raw(), &deleted);
    assert_refused(unsafe { Tensor::from_raw(ptr::null_mut::<c_void>()) }, "null");
    assert_refused(take(Theirs { version: [2, 0], ..good }), "DLPack 2.0");
    assert_refused(take(Theirs { axes: -1, ..good }), "-1 axes");
    assert_refused(take(Theirs { shape: [2, -1, 3].as_ptr(), ..good }), "[2, -1, 3]");
    assert_eq!(deleted.swap(0, Ordering::Relaxed), 3);
    for (wrong, words) in [
        (Theirs { device: [1, 0], ..good }, "not in the memory of GPU 0"),
        (Theirs { device: [2, 1], ..good }, "not in the memory of GPU 0"),
        (Theirs { format: [2, 32, 1, 0], ..good }, "are `f32`, not `i32`"),
        (Theirs { format: [0, 32, 4, 0], ..good }, "4 lanes"),
        (Theirs { strides: const { &[1, 1, 2] }.as_ptr(), ..good }, "contiguous"),
        (Theirs { shape: const { &[i64::MAX, 1, 3] }.as_ptr(), ..good }, "overflows"),
        (Theirs { offset: 2, ..good }, "divisible by 4"),
        (Theirs { data: 0, ..good }, "null"),
    ] {
        let refused = unsafe { gpu.a.import_tensor::<i32>(take(wrong)?) }.unwrap_err();
        assert_eq!(deleted.load(Ordering::Relaxed), 0);
        assert_refused::<()>(Err(refused.into()), words);
        assert_eq!(deleted.swap(0, Ordering::Relaxed), 1);
    }

    let own = gpu.ctx.device().new_context()?.new_stream()?;
    for (stream, shape, words) in [
        (&gpu.b, &[7][..], "7 elements, not 6"),
        (&gpu.b, &[usize::MAX, 0], "overflows"),
        (&gpu.b, &[1; 65], "at most 64"),
        (&own, &[6], "primary context"),
    ] {
        let refused = stream.export_tensor(memory, shape).unwrap_err();
        assert!(refused.to_string().contains(words), "{refused}");
        memory = refused.into_inner();
    }
    assert_eq!(gpu.a.download(&memory)?, [0; 6]);
    Ok(())
}
