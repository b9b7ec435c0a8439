//! What a tensor library needs: shared buffers, its own types as arguments, and its own errors.

use std::cell::Cell;
use std::sync::Arc;
use std::{ptr, thread};

use cuda_safe::sys::driver::*;
use cuda_safe::{
    Buffer, ErrorKind, Launch, Memory, MemoryMut, Result, SharedBuffer, Stream, View, ViewMut,
    check,
};
use cuda_tests::{gpu, kernels, stall};

use crate::{bump, one};

/// Copies its storage before a write, if that is shared.
#[derive(Clone)]
struct Tensor(Arc<Buffer<i32>>, Stream);

impl Memory for Tensor {
    type Item = i32;

    fn view(&self) -> View<'_, i32> {
        self.0.view()
    }
}

impl MemoryMut for Tensor {
    fn view_mut(&mut self) -> ViewMut<'_, i32> {
        if Arc::get_mut(&mut self.0).is_none() {
            self.0 = Arc::new(self.1.upload(&self.0).unwrap());
        }
        Arc::get_mut(&mut self.0).unwrap().view_mut()
    }
}

#[test]
fn every_kind_of_write_to_a_users_type_goes_through_its_exclusive_view() -> Result<()> {
    let gpu = gpu();
    let (s, original) = (&gpu.a, Tensor(Arc::new(gpu.a.upload(&[1])?), gpu.a.clone()));
    let [mut launched, mut copied, mut filled, mut foreign, mut named] =
        [(); 5].map(|()| original.clone());
    unsafe { cuda_kernels::increment(s, one(), &mut launched, 1, 1)? };
    s.copy(&[3], &mut copied)?;
    s.fill(&mut filled, 4)?;
    s.foreign().run_on(&mut foreign, |raw, x| unsafe {
        check!(cuMemsetD32Async(x as u64, 5, 1, raw))
    })??;
    unsafe { kernels::delay(s, one().writes(&mut named), 0)? };
    assert!(!Arc::ptr_eq(&named.0, &original.0));
    let values = [original, launched, copied, filled, foreign].map(|x| gpu.b.download(&x).unwrap());
    assert_eq!(values, [[1], [2], [3], [4], [5]]);
    Ok(())
}

/// Gives a short view and a long one in turn.
struct Fickle(Buffer<f32>, Cell<bool>);

impl Memory for Fickle {
    type Item = f32;

    fn view(&self) -> View<'_, f32> {
        self.0.slice(..if self.1.replace(!self.1.get()) { 1 } else { 4 }).unwrap()
    }
}

#[test]
fn a_call_uses_the_view_whose_length_it_has_checked() -> Result<()> {
    let gpu = gpu();
    let (s, fickle) = (&gpu.a, Fickle(gpu.a.upload(&[1.0, 2.0, 3.0, 4.0])?, Cell::new(true)));
    assert_eq!(s.download(&fickle)?, [1.0]);
    assert_eq!(s.download(&s.upload(&fickle)?)?, [1.0, 2.0, 3.0, 4.0]);
    let mut y = s.zeros::<f32>(4)?;
    s.copy(&fickle, &mut y.slice_mut(..1)?)?;
    cuda_kernels::axpy(s, 1.0, &fickle, &mut y)?;
    s.copy_batch([(fickle, y.slice_mut(3..)?)])?;
    assert_eq!(s.download(&y)?, [2.0, 2.0, 3.0, 1.0]);
    Ok(())
}

#[test]
fn parts_keep_shared_memory_alive_on_other_threads() -> Result<()> {
    let gpu = gpu();
    stall(&gpu.a);
    let all = gpu.a.upload(&[1.0, 2.0, 3.0, 4.0])?.into_shared();
    assert_eq!(all.part(3..5).unwrap_err().kind(), ErrorKind::OutOfBounds);
    let parts = [all.part(..2)?, all.part(1..)?.part(1..)?];
    drop(all);
    let double = |part: SharedBuffer<f32>| {
        let stream = part.context().new_stream()?;
        let mut y = stream.upload(&part)?;
        cuda_kernels::axpy(&stream, 1.0, &part, &mut y).and_then(|()| stream.download(&y))
    };
    let threads = parts.map(|part| thread::spawn(move || double(part)));
    assert_eq!(threads.map(|thread| thread.join().unwrap().unwrap()), [[2.0, 4.0], [6.0, 8.0]]);
    Ok(())
}

#[test]
fn the_sole_owner_gets_the_buffer_back_and_its_write_follows_every_read() -> Result<()> {
    let gpu = gpu();
    let (shared, mut seen) = (gpu.a.upload(&[1])?.into_shared(), gpu.b.zeros(1)?);
    let clone = shared.clone();
    let refused = shared.into_buffer().unwrap_err();
    assert_eq!(refused.error().kind(), ErrorKind::InUse);
    for stream in [&gpu.b, &gpu.a, &gpu.b] {
        stall(stream);
        stream.copy(&clone, &mut seen)?;
    }
    drop(clone);
    let mut buffer = refused.into_inner().into_buffer()?;
    bump(&gpu.a, &mut buffer, 1)?;
    assert_eq!([gpu.a.download(&seen)?, gpu.a.download(&buffer)?], [[1], [2]]);
    // The other stream has read it before, and must not take that to cover this read.
    stall(&gpu.a);
    bump(&gpu.a, &mut buffer, 1)?;
    assert_eq!(gpu.b.download(&buffer)?, [3]);
    Ok(())
}

#[test]
fn a_capture_returns_the_users_error() {
    let gpu = gpu();
    let fail = |_: &Stream| -> Result<(), Box<dyn std::error::Error>> { Err("no layers".into()) };
    assert_eq!(gpu.ctx.try_capture(fail).unwrap_err().to_string(), "no layers");
    assert_eq!(gpu.a.try_capture(fail).unwrap_err().to_string(), "no layers");
    assert!(!gpu.a.is_capturing());
}

#[test]
fn operands_can_be_optional_or_views_and_grids_and_offsets_take_usize() -> Result<()> {
    let gpu = gpu();
    let (x, mut y) = (gpu.a.upload(&[1, 2])?, gpu.a.zeros::<i32>(2)?);
    let expected = (x.device_ptr().add(1).as_ptr().cast_const(), y.device_ptr().add(1).as_ptr());
    let operands = (x.slice(1..)?, y.slice_mut(1..)?, Some(&x), None::<&Buffer<i32>>);
    let (from, to, some, none) = gpu.a.foreign().run_on(operands, |_, pointers| pointers)?;
    assert_eq!(((from, to), some.addr() as u64, none), (expected, x.as_raw(), ptr::null()));
    assert_eq!(Launch::blocks([x.len(), 3], 128), Launch::new((2, 3), 128));
    Ok(())
}

#[test]
fn work_is_ordered_both_ways_against_the_threads_default_stream() -> Result<()> {
    let gpu = gpu();
    let stream = unsafe { Stream::borrow_raw(&gpu.ctx, CU_STREAM_PER_THREAD, ())? };
    assert_eq!(stream.as_raw(), CU_STREAM_PER_THREAD);
    let (mut x, mut y) = (stream.zeros::<i32>(1)?, stream.zeros::<i32>(1)?);
    stall(&stream);
    bump(&stream, &mut x, 1)?;
    unsafe { check!(cuMemcpyDtoDAsync(y.as_raw(), x.as_raw(), 4, CU_STREAM_PER_THREAD))? };
    bump(&stream, &mut y, 10)?;
    assert_eq!(gpu.b.download(&y)?, [11]);

    stall(&gpu.a);
    bump(&gpu.a, &mut x, 1)?;
    // A library that is not told of any stream.
    stream.foreign().run_on((&x, &mut y), |_, (x, y)| unsafe {
        check!(cuMemcpyDtoDAsync(y as u64, x as u64, 4, CU_STREAM_PER_THREAD))
    })??;
    let elsewhere = thread::scope(|scope| scope.spawn(|| gpu.b.download(&y)).join().unwrap());
    assert_eq!(elsewhere?, [2]);
    Ok(())
}
