//! Generated wrappers for `extern "C"` host functions that launch with `<<<>>>`.

use cuda_safe::{Buffer, Result, Stream, runtime};
use cuda_tests::patterns::{Line, host, read_bias};
use cuda_tests::{STALL_MS, gpu, kernels, stall, twins};

use crate::{assert_refused, one};

type Copy = fn(&Stream, &Buffer<i32>, &mut Buffer<i32>) -> Result<()>;

const WITH_A_STREAM: [Copy; 2] = [
    |s, from, to| unsafe { host::copy_with_integer(s, from, to) },
    |s, from, to| unsafe { host::copy_with_pointer(s, from, to) },
];
const WITHOUT: Copy = |s, from, to| unsafe { host::copy_on_default_stream(s, from, to) };

#[test]
fn wrappers_that_a_macro_declares_run_their_kernels() -> Result<()> {
    let gpu = gpu();
    let (mut real, mut whole) = (gpu.a.upload(&[0.5, 2.0])?, gpu.a.upload(&[7])?);
    unsafe { host::triple_f32(&gpu.a, &mut real, 2).and(host::triple_i32(&gpu.b, &mut whole, 1))? };
    assert_eq!((gpu.a.download(&real)?, gpu.a.download(&whole)?), (vec![1.5, 6.0], vec![21]));
    Ok(())
}

#[test]
fn a_wrappers_buffers_are_ordered_and_kept_alive_however_it_takes_its_stream() -> Result<()> {
    let gpu = gpu();
    for copy in WITH_A_STREAM.into_iter().chain([WITHOUT]) {
        let (mut from, mut to) = (gpu.a.zeros(1)?, gpu.a.zeros(1)?);
        unsafe { kernels::delayed_store(&gpu.a, one(), &mut from, 5, STALL_MS)? };
        copy(&gpu.b, &from, &mut to)?;
        drop(from);
        let _in_its_place = gpu.a.upload(&[9])?;
        assert_eq!(gpu.ctx.new_stream()?.download(&to)?, [5]);
    }
    Ok(())
}

#[test]
fn a_wrapper_with_no_stream_takes_its_place_on_the_one_that_it_is_given() -> Result<()> {
    let gpu = gpu();
    let (mut from, middle, mut to) = (gpu.a.zeros(1)?, gpu.a.zeros::<i32>(1)?, gpu.a.zeros(1)?);
    unsafe {
        // Bare addresses are not tracked, so only the order of the stream protects them.
        kernels::delayed_store(&gpu.a, one(), &mut from, 5, STALL_MS)?;
        stall(&gpu.ctx.default_stream());
        host::copy_on_default_stream(&gpu.a, from.device_ptr(), middle.device_ptr())?;
        host::copy_with_integer(&gpu.a, middle.device_ptr(), &mut to)?;
    }
    assert_eq!(gpu.a.download(&to)?, [5]);
    Ok(())
}

#[test]
fn a_wrapper_is_captured_if_it_takes_a_stream_and_refused_if_not() -> Result<()> {
    let gpu = gpu();
    for copy in WITH_A_STREAM {
        let (mut from, mut to) = (gpu.a.upload(&[1])?, gpu.a.zeros(1)?);
        let (graph, ()) = gpu.ctx.capture(|s| {
            assert_refused(unsafe { host::copy_on_default_stream(s, &from, &mut to) }, "no stream");
            copy(s, &from, &mut to)
        })?;
        assert_eq!(gpu.a.download(&to)?, [0]);
        gpu.a.copy(&[8], &mut from).and(gpu.b.replay(&graph))?;
        assert_eq!(gpu.a.download(&to)?, [8]);
    }
    Ok(())
}

#[test]
fn results_come_back_and_host_memory_goes_by_raw_pointer() -> Result<()> {
    let gpu = gpu();
    let (mut out, mut blocks) = (gpu.a.upload(&[9, 9])?, 0);
    let line = Line { slope: 1.5, offset: 2.5, ..Line::default() };
    unsafe {
        host::clear(&gpu.a, &mut out, 8)?;
        assert_eq!(host::name_file(&gpu.a, &mut out, 1, &raw mut blocks)?, 2);
        let Line { slope, offset, .. } = host::mirrored(&gpu.a, line)?;
        assert_eq!((slope, offset), (-1.5, 2.5));
    }
    assert_eq!((gpu.a.download(&out)?, blocks), (vec![2, 0], 1));
    Ok(())
}

#[test]
fn a_failure_inside_a_wrapper_is_an_error_and_is_not_seen_again() -> Result<()> {
    let gpu = gpu();
    let (mut x, mut blocks) = (gpu.a.upload(&[1])?, 0);
    let failures = unsafe {
        [
            (host::triple_i32(&gpu.a, &mut x, 5000), "triple_i32 failed"),
            (host::name_file(&gpu.a, &mut x, 5000, &raw mut blocks).map(drop), "name_file failed"),
            (host::clear(&gpu.a, &mut x, 3), "clear failed with cudaErrorInvalidValue"),
            (host::refuse(&gpu.a), "threw a C++ exception: no such size"),
        ]
    };
    for (outcome, words) in failures {
        let error = outcome.unwrap_err();
        assert!(error.to_string().contains(words) && error.location().file() == file!(), "{error}");
    }
    runtime::take_last_error().and(unsafe { host::triple_i32(&gpu.a, &mut x, 1) })?;
    assert_eq!(gpu.a.download(&x)?, [3]);
    Ok(())
}

#[test]
fn a_call_whose_status_the_function_ignores_works_or_is_an_error() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.upload(&[1])?;
    match unsafe { host::clear_rows(&gpu.a, &mut x) } {
        Ok(()) => assert_eq!(gpu.a.download(&x)?, [0]),
        Err(error) => assert!(error.to_string().contains("simulator does not model"), "{error}"),
    }
    Ok(())
}

#[test]
fn a_wrappers_use_of_its_files_variables_is_ordered() -> Result<()> {
    let gpu = gpu();
    let (value, mut out) = (gpu.a.upload(&[6])?, gpu.b.zeros(1)?);
    stall(&gpu.a);
    unsafe { host::set_bias(&gpu.a, &value).and(read_bias(&gpu.b, one(), &mut out))? };
    assert_eq!(gpu.b.download(&out)?, [6]);
    Ok(())
}

#[test]
fn a_wrapper_may_set_attributes_and_launch_with_a_configuration() -> Result<()> {
    let gpu = gpu();
    let mut out = gpu.a.zeros(1)?;
    unsafe { host::use_shared(&gpu.a, &mut out, 60_000)? };
    assert_eq!(gpu.a.download(&out)?, [14_999]);
    Ok(())
}

#[test]
fn two_builds_of_one_source_share_no_function_and_no_variable() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.zeros(1)?;
    let counts = unsafe {
        [
            twins::small::host::add(&gpu.a, &mut x)?,
            twins::large::host::add(&gpu.a, &mut x)?,
            twins::small::host::add(&gpu.a, &mut x)?,
        ]
    };
    assert_eq!((counts, gpu.a.download(&x)?[0]), ([112, 1111, 223], 1002));
    Ok(())
}
