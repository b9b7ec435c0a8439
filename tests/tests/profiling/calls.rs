//! Callbacks on real calls.

use std::sync::mpsc;

use cuda_safe::cupti::{self, Recorder, RecorderOptions};
use cuda_safe::sys::cupti::{cuptiSubscribe, cuptiUnsubscribe};
use cuda_safe::sys::driver::cuDeviceGet;
use cuda_safe::sys::runtime::{cudaLaunchKernel, dim3};
use cuda_safe::{ErrorKind, Result, check};
use cuda_tests::{gpu, kernels};

use crate::named;

#[test]
#[ignore = "needs a real GPU"]
fn calls_of_both_apis_are_seen_on_their_thread_with_their_status_and_kernel() -> Result<()> {
    let (gpu, (say, said), this) = (gpu(), mpsc::channel(), std::thread::current().id());
    let launch = || {
        let (one, mut milliseconds) = (dim3 { x: 1, y: 1, z: 1 }, 0_u32);
        let (kernel, mut args) = (kernels::delay::as_raw(), [(&raw mut milliseconds).cast()]);
        let (args, stream) = (args.as_mut_ptr(), gpu.a.as_raw());
        gpu.ctx.with_current(|| unsafe {
            check!(cudaLaunchKernel(kernel, one, one, args, 0, stream))
        })?
    };
    let (recorder, ctx) = (Recorder::start(RecorderOptions::new())?, gpu.ctx.clone());
    let watching = cupti::subscribe(move |call| {
        assert!(ctx.memory_info().is_err());
        if std::thread::current().id() == this {
            let (code, name) =
                (call.outcome().map(|code| code.number()), call.function().to_owned());
            say.send(((name, call.is_runtime(), code, call.kernel()), call.correlation())).unwrap();
        }
    })?;
    launch()?;
    _ = unsafe { cuDeviceGet(&mut 0, 9999) };
    cuda_safe::Code::Runtime(cuda_safe::sys::runtime::cudaSuccess).text();
    drop(watching);
    launch()?;

    let (seen, kernel) = (Vec::from_iter(said), Some("delay".to_owned()));
    let wanted = ["cudaLaunchKernel", "cuLaunchKernel", "cuDeviceGet"];
    let (calls, ids): (Vec<_>, Vec<_>) =
        seen.into_iter().filter(|((name, ..), _)| wanted.contains(&&**name)).unzip();
    let expected = [
        ("cudaLaunchKernel".into(), true, None, kernel.clone()),
        ("cuLaunchKernel".into(), false, None, kernel.clone()),
        ("cuLaunchKernel".into(), false, Some(0), kernel.clone()),
        ("cudaLaunchKernel".into(), true, Some(0), kernel),
        ("cuDeviceGet".into(), false, None, None),
        ("cuDeviceGet".into(), false, Some(101), None),
    ];
    assert_eq!(calls, expected);
    assert_eq!(named(&recorder.finish()?, "delay")[0].correlation(), Some(ids[0]));
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn another_tool_is_a_clear_error_until_it_leaves() -> Result<()> {
    unsafe extern "C" fn ignore(
        _: *mut std::ffi::c_void,
        _: cuda_safe::sys::cupti::CUpti_CallbackDomain,
        _: u32,
        _: *const std::ffi::c_void,
    ) {
    }
    let (_gpu, mut other) = (gpu(), std::ptr::null_mut());
    unsafe { check!(cuptiSubscribe(&mut other, Some(ignore), std::ptr::null_mut()))? };
    let errors = [Recorder::start(RecorderOptions::new()).err(), cupti::subscribe(|_| {}).err()];
    unsafe { check!(cuptiUnsubscribe(other))? };
    for error in errors.map(Option::unwrap) {
        assert_eq!(error.kind(), ErrorKind::Profiler);
        assert!(error.to_string().contains("another tool is attached"), "{error}");
    }
    Recorder::start(RecorderOptions::new())?.finish().map(drop)
}
