use std::ops::{Deref, DerefMut};
use std::sync::mpsc;

use cuda_safe::{Error, Pinned};
use cuda_tests::{STALL_MS, gpu, kernels, stall};

use crate::{one, random_bytes};

/// Reports what it holds when it is dropped.
struct Witness(Vec<i32>, mpsc::Sender<Vec<i32>>);

impl Deref for Witness {
    type Target = [i32];

    fn deref(&self) -> &[i32] {
        &self.0
    }
}

impl DerefMut for Witness {
    fn deref_mut(&mut self) -> &mut [i32] {
        &mut self.0
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.1.send(self.0.clone()).unwrap();
    }
}

#[test]
fn a_registered_vec_is_copied_where_it_lies_and_comes_back_itself() {
    let gpu = gpu();
    for len in [0, 3, 5 << 20] {
        let (data, target) = (random_bytes(len), vec![0_u8; len]);
        let address = target.as_ptr();
        let source = gpu.ctx.register(data.clone().into_boxed_slice()).unwrap();
        let mut target = gpu.ctx.register(target).unwrap();
        stall(&gpu.a);
        gpu.b.copy(&gpu.a.upload(&source).unwrap(), &mut target).unwrap();
        let back = target.into_vec().unwrap();
        assert!(back == data && back.as_ptr() == address && source.into_vec().unwrap() == data);
        // It is plain memory again.
        assert!(gpu.ctx.register(back).unwrap().read().unwrap() == data);
    }
}

#[test]
fn a_kernel_writes_registered_memory_and_its_owner_is_dropped_only_afterwards() {
    let gpu = gpu();
    let (sender, dropped) = mpsc::channel();
    let mut pinned: Pinned<i32> = gpu.ctx.register(Witness(vec![1, 2], sender)).unwrap();
    let second = pinned.slice_mut(1..).unwrap();
    unsafe { kernels::delayed_store(&gpu.a, one(), second, 9, STALL_MS) }.unwrap();
    assert!(dropped.try_recv().is_err());
    drop(pinned);
    assert_eq!(dropped.try_recv().unwrap(), [1, 9]);
}

#[test]
fn memory_that_cannot_be_registered_is_given_back() {
    let gpu = gpu();
    let first = gpu.ctx.register(vec![5_u8; 100]).unwrap();
    // Which leaves it registered for good.
    let raw = first.into_raw().unwrap();
    let again: &'static mut [u8] = unsafe { std::slice::from_raw_parts_mut(raw, 100) };
    let failure = gpu.ctx.register(again).unwrap_err();
    assert_eq!(failure.error().function(), Some("cuMemHostRegister"));
    assert_eq!(failure.error().location().file(), file!());
    let again = failure.into_inner();
    assert_eq!(again, [5; 100]);
    assert!(Error::from(gpu.ctx.register(again).unwrap_err()).to_string().contains("ALREADY"));
    unsafe { cuda_safe::check!(cuda_safe::sys::driver::cuMemHostUnregister(raw.cast())) }.unwrap();
}
