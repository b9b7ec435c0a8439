//! The simulator's controls, and what the safe layer does on the machines that they make.

use std::thread;

use cuda_safe::sys::driver::*;
use cuda_safe::{Code, Context, Device, ErrorKind, Module, Version, check};
use cuda_sim::{Config, Machine};
use cuda_tests::{in_child, kernels};

use crate::{on, one};

#[test]
fn machines_on_different_threads_keep_apart() {
    let test = |devices: usize| {
        on(Config::new().devices(devices).memory(devices << 24), |machine, a, _| {
            for _ in 0..20 {
                assert_eq!(Device::count().unwrap(), devices);
                assert_eq!(
                    Context::primary(0).unwrap().memory_info().unwrap().total,
                    devices << 24
                );
                machine.fail_call(2, CUDA_ERROR_UNKNOWN);
                assert!(a.synchronize().is_err());
                let calls = machine.calls_during(|| a.synchronize().unwrap());
                assert!(
                    calls
                        .iter()
                        .map(|call| call.function)
                        .eq(["cuCtxGetCurrent", "cuStreamSynchronize"])
                );
                // Large enough for the copy threads, which all machines share.
                assert!(
                    a.download(&a.upload(&vec![devices as u8; 5 << 20]).unwrap()).unwrap()[0]
                        == devices as u8
                );
            }
        });
    };
    thread::scope(|scope| (1..=4).for_each(|devices| _ = scope.spawn(move || test(devices))));
}

#[test]
fn a_context_keeps_its_machine_on_another_thread() {
    let machine = Machine::new(Config::new().devices(2));
    let buffer =
        machine.run(|| Context::primary(1).unwrap().new_stream().unwrap().upload(&[4]).unwrap());
    let read = thread::spawn(move || buffer.context().default_stream().download(&buffer).unwrap());
    assert_eq!((read.join().unwrap(), machine.alive()), (vec![4], Vec::new()));
}

#[test]
fn a_machine_without_devices_says_so() {
    let error = Machine::new(Config::new().devices(0)).run(|| Context::primary(0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoDevice);
}

#[test]
fn kernels_reach_another_device_only_with_peer_access_and_copies_always_do() {
    for peers in [true, false] {
        let config = Config::new().devices(2).peer_access(peers).memory_pools(false);
        on(config, |machine, here, other| unsafe {
            let there = Context::primary(1).unwrap().new_stream().unwrap();
            let (near, mut far) = (here.upload(&[7]).unwrap(), there.zeros(1).unwrap());
            there.context().synchronize().unwrap();
            check!(cuMemcpyAsync(far.as_raw(), near.as_raw(), 4, here.as_raw())).unwrap();
            here.synchronize().unwrap();
            assert_eq!(there.download(&far).unwrap(), [7]);

            let mut can = 0;
            let [from, to] = [here, &there].map(|stream| stream.context().device().as_raw());
            check!(cuDeviceCanAccessPeer(&mut can, from, to)).unwrap();
            let enabled = check!(cuCtxEnablePeerAccess(there.context().as_raw(), 0));
            assert_eq!((can == 1, enabled.is_ok()), (peers, peers));

            kernels::delayed_store(here, one(), far.device_ptr(), 8, 0).unwrap();
            assert_eq!(here.synchronize().is_ok(), peers);
            let found = machine.take_findings();
            assert_eq!(found.iter().any(|f| f.to_string().contains("without peer access")), !peers);
            assert_eq!(
                there.download(&far.slice_mut(..).unwrap()).unwrap(),
                [if peers { 8 } else { 7 }]
            );
            // Their context may be dead, and their drops would say so.
            std::mem::forget((here.clone(), other.clone()));
        });
    }
}

#[test]
fn small_memory_runs_out_and_comes_back() {
    for pools in [true, false] {
        on(Config::new().memory(1000).memory_pools(pools), |_, a, b| {
            let mut first = a.zeros::<u8>(600).unwrap();
            let error = b.zeros::<u8>(600).unwrap_err();
            let said = "600 bytes were asked for, and 400 of 1000 are free";
            assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains(said));
            assert_eq!(a.context().pool().is_ok(), pools);
            b.fill(&mut first, 1).unwrap();
            drop(first);
            assert_eq!(b.download(&a.zeros::<u8>(1000).unwrap()).unwrap(), [0; 1000]);
        });
    }
}

#[test]
fn an_old_driver_refuses_new_ptx_and_a_newer_runtime() {
    on(Config::new().driver_version(11, 8), |_, a, _| {
        assert_eq!(Version::driver().unwrap(), Version::new(11, 8));
        let launched = unsafe { kernels::delay(a, one(), 0) };
        for error in
            [Module::from_ptx(a.context(), kernels::PTX).unwrap_err(), launched.unwrap_err()]
        {
            assert!(error.to_string().contains("update the driver"), "{error}");
        }
    });
}

#[test]
fn a_linked_kernel_that_the_gpu_cannot_run_gives_both_sides_and_the_remedy() {
    for (code, remedy) in [
        (CUDA_ERROR_NO_BINARY_FOR_GPU, "CUDAARCHS"),
        (CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "update the driver"),
    ] {
        on(Config::new(), |machine, a, _| {
            machine.fail_call_to("cudaGetFuncBySymbol", 1, code);
            let text = unsafe { kernels::delay(a, one(), 0) }.unwrap_err().to_string();
            let toolkit =
                format!("from CUDA {}; the GPU is sm_75, and the driver is", Version::HEADERS);
            assert!(
                ["given code for ", &toolkit, remedy].iter().all(|part| text.contains(part)),
                "{text}"
            );
        });
    }
}

#[test]
fn a_driver_that_lacks_one_function_fails_that_call_by_name_and_no_other() {
    in_child(|| {
        cuda_sim::install_without(&["cuEventElapsedTime"]);
        let ctx = Context::primary(0).unwrap();
        let (stream, event) = (ctx.new_stream().unwrap(), ctx.new_event().unwrap());
        stream.record(&event).unwrap();
        let error = event.elapsed_since(&event).unwrap_err();
        assert_eq!(
            (error.kind(), error.function()),
            (ErrorKind::MissingSymbol, Some("cuEventElapsedTime"))
        );
        assert!(error.to_string().contains("update the driver") && !error.is_fatal());
        assert_eq!(stream.download(&stream.upload(&[1]).unwrap()).unwrap(), [1]);
    });
}

#[test]
fn a_code_that_the_headers_do_not_know_is_an_error_with_its_number() {
    on(Config::new(), |machine, a, _| {
        machine.fail_call_to("cuStreamQuery", 2, CUresult(31337));
        assert!(a.is_done().unwrap());
        let error = a.is_done().unwrap_err();
        assert_eq!(error.code(), Some(Code::Driver(CUresult(31337))));
        assert!(
            error.to_string().starts_with("cuStreamQuery failed with an unknown code (31337)"),
            "{error}"
        );
        assert!(a.is_done().unwrap());
    });
}

#[test]
fn what_is_not_modelled_is_not_supported() {
    on(Config::new(), |_, _, _| unsafe {
        assert_eq!(
            cuStreamCopyAttributes(CU_STREAM_LEGACY, CU_STREAM_LEGACY),
            CUDA_ERROR_NOT_SUPPORTED
        );
        assert_eq!(cuda_safe::sys::runtime::cudaDeviceReset().0, CUDA_ERROR_NOT_SUPPORTED.0);
    });
}

#[test]
fn memory_whose_last_use_cannot_be_shown_to_have_ended_is_leaked() {
    on(Config::new(), |machine, a, b| {
        let owner = std::sync::Arc::new(());
        let pinned = a.context().pinned::<u8>(11).unwrap();
        let device = a.upload(&pinned).unwrap();
        let lent =
            unsafe { cuda_safe::Buffer::<u8>::borrow_raw(a, device.as_raw(), 11, owner.clone()) }
                .unwrap();
        let _readers = [b, a].map(|stream| stream.upload(&device).unwrap());
        let before = machine.alive().into_iter().filter(|text| text.contains("11 bytes")).count();

        machine.fail_call_to("cuEventSynchronize", 1, CUDA_ERROR_UNKNOWN);
        assert!(cuda_safe::close(pinned).is_err());
        machine.fail_call_to("cuEventSynchronize", 1, CUDA_ERROR_UNKNOWN);
        assert!(cuda_safe::close(lent).is_err());
        machine.fail_call_to("cuStreamWaitEvent", 1, CUDA_ERROR_UNKNOWN);
        assert!(cuda_safe::close(device).is_err());
        assert_eq!(
            machine.alive().into_iter().filter(|text| text.contains("11 bytes")).count(),
            before
        );
        assert_eq!(std::sync::Arc::strong_count(&owner), 2);
    });
}
