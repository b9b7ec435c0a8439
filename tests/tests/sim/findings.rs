//! Each test makes one mistake through raw calls, which the safe layer does not order.

use std::mem::ManuallyDrop;
use std::process::Command;
use std::ptr::null_mut;

use cuda_safe::sys::driver::*;
use cuda_safe::virtual_memory::Protection;
use cuda_safe::{DevicePtr, Launch, Module, Result, Stream, check};
use cuda_sim::FindingKind::{self, *};
use cuda_sim::{Config, Machine};
use cuda_tests::kernels;

use crate::{on, one};

/// `mistake` gets two streams and 64 zeroed bytes. Its failure must be the finding's own text.
#[track_caller]
fn assert_finds(
    kind: FindingKind,
    parts: &[&str],
    mistake: impl FnOnce(&Stream, &Stream, u64) -> Result<()>,
) {
    on(Config::new(), |machine, a, b| {
        let mut p = 0;
        unsafe { check!(cuMemAlloc(&mut p, 64)).and(check!(cuMemsetD8(p, 0, 64))) }.unwrap();
        a.context().synchronize().unwrap();
        let outcome =
            mistake(a, b, p).and_then(|()| a.synchronize()).and_then(|()| b.synchronize());
        let error = outcome.unwrap_err().to_string();
        let found = machine.take_findings();
        assert_eq!(
            found.iter().map(|finding| finding.kind()).collect::<Vec<_>>(),
            [kind],
            "{error}"
        );
        assert!(error.contains(&found[0].to_string()), "{error}");
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
        // The context may be dead, and the streams' drops would say so.
        std::mem::forget((a.clone(), b.clone()));
    });
}

unsafe fn store(stream: &Stream, address: u64) -> Result<()> {
    unsafe { kernels::delayed_store(stream, one(), DevicePtr::from_raw(address), 1, 0) }
}

#[test]
fn unordered_accesses_race_whichever_runs_first() {
    let parts = [
        "kernel `delayed_store`",
        "cuMemcpyDtoDAsync",
        "bytes 8..12 of the 64 bytes",
        "from cuMemAlloc",
    ];
    for reversed in [false, true] {
        assert_finds(Race, &parts, |a, b, p| unsafe {
            let (a, b) = if reversed { (b, a) } else { (a, b) };
            store(a, p + 8)?;
            check!(cuMemcpyDtoDAsync(p + 32, p, 16, b.as_raw()))
        });
    }
}

#[test]
fn a_wait_that_comes_after_both_were_queued_does_not_order_them() {
    assert_finds(Race, &["cuMemsetD8Async"], |a, b, p| unsafe {
        store(a, p)?;
        check!(cuMemsetD8Async(p, 0, 4, b.as_raw()))?;
        a.synchronize()
    });
}

#[test]
fn an_event_orders_only_what_came_before_it() {
    assert_finds(Race, &["bytes 4..8"], |a, b, p| unsafe {
        let event = a.context().new_event()?;
        store(a, p)?;
        a.record(&event)?;
        store(a, p + 4)?;
        b.wait(&event)?;
        check!(cuMemsetD8Async(p, 0, 8, b.as_raw()))
    });
}

#[test]
fn the_default_stream_does_not_order_a_non_blocking_one() {
    assert_finds(Race, &["cuMemcpyDtoH"], |a, _, p| unsafe {
        store(a, p)?;
        check!(cuMemcpyDtoH([0_u8; 4].as_mut_ptr().cast(), p, 4))
    });
}

#[test]
fn ordered_disjoint_or_atomic_accesses_do_not_race() {
    on(Config::new(), |_, a, b| unsafe {
        let ctx = a.context();
        let buffer = a.zeros::<u64>(4).unwrap();
        let (p, total) = (buffer.as_raw(), DevicePtr::from_raw(buffer.as_raw() + 24));
        a.synchronize().unwrap();
        for (stream, offset) in [(a, 0), (b, 4), (a, 8)] {
            store(stream, p + offset).unwrap();
            cuda_kernels::checksum(
                stream,
                Launch::new(1, 32),
                DevicePtr::from_raw(p + 16),
                8,
                0,
                total,
            )
            .unwrap();
        }
        while !a.is_done().unwrap() {}
        store(b, p).unwrap();
        b.synchronize().unwrap();
        let blocking = ctx.new_stream_with(cuda_safe::StreamOptions::new().blocking(true)).unwrap();
        for stream in [&blocking, &ctx.default_stream(), &blocking] {
            store(stream, p).unwrap();
        }
        ctx.synchronize().unwrap();
    });
}

#[test]
fn work_runs_no_sooner_than_it_must() {
    on(Config::new(), |_, a, b| unsafe {
        let pinned = a.context().pinned::<i32>(2).unwrap();
        let (p, event) = (pinned.as_raw(), a.context().new_event().unwrap());
        store(a, p as u64).unwrap();
        a.record(&event).unwrap();
        store(a, p as u64 + 4).unwrap();
        b.synchronize().unwrap();
        assert!(!event.is_done().unwrap());
        assert_eq!(p.cast::<[i32; 2]>().read(), [0, 0]);
        while !event.is_done().unwrap() {}
        assert_eq!(p.cast::<[i32; 2]>().read(), [1, 0]);
        a.synchronize().unwrap();
    });
}

#[test]
fn a_free_that_does_not_follow_a_use_is_found_whichever_runs_first() {
    let parts = ["kernel `delayed_store`", "cuMemFreeAsync", "the 64 bytes"];
    assert_finds(UseAfterFree, &parts, |a, b, p| unsafe {
        store(a, p)?;
        check!(cuMemFreeAsync(p, b.as_raw()))
    });
    assert_finds(UseAfterFree, &parts, |a, b, p| unsafe {
        // A full queue runs, and the host does not learn of it.
        store(a, p)?;
        (0..5000).try_for_each(|_| kernels::delay(a, one(), 0))?;
        check!(cuMemFreeAsync(p, b.as_raw()))
    });
    assert_finds(UseAfterFree, &["cuMemsetD8 uses", "after cuMemFree"], |_, _, p| unsafe {
        check!(cuMemFree(p)).and(check!(cuMemsetD8(p, 0, 1)))
    });
}

#[test]
fn freed_pinned_memory_and_unloaded_modules_are_found_too() {
    assert_finds(UseAfterFree, &["cuMemcpyHtoDAsync", "cuMemFreeHost"], |a, _, p| unsafe {
        let host = a.context().pinned::<u8>(8)?;
        check!(cuMemcpyHtoDAsync(p, host.as_raw().cast(), 8, a.as_raw()))
    });
    assert_finds(UseAfterFree, &["kernel `delay`", "cuModuleUnload"], |a, _, _| unsafe {
        let kernel = Module::from_ptx(a.context(), kernels::PTX)?.kernel::<(u32,)>("delay")?;
        let mut args = [std::ptr::from_ref(&0_u32).cast_mut().cast()];
        check!(cuLaunchKernel(
            kernel.as_raw(),
            1,
            1,
            1,
            1,
            1,
            1,
            0,
            a.as_raw(),
            args.as_mut_ptr(),
            null_mut()
        ))
    });
}

#[test]
fn a_use_must_follow_a_stream_ordered_allocation() {
    assert_finds(
        Race,
        &["kernel `delayed_store`", "after cuMemAllocAsync"],
        |a, b, mut p| unsafe {
            check!(cuMemAllocAsync(&mut p, 8, a.as_raw()))?;
            store(b, p)
        },
    );
}

#[test]
fn a_double_free_names_both_frees() {
    assert_finds(
        DoubleFree,
        &["cuMemFree frees the 64 bytes", "cuMemFreeAsync"],
        |a, _, p| unsafe { check!(cuMemFreeAsync(p, a.as_raw())).and(check!(cuMemFree(p))) },
    );
}

#[test]
fn a_store_to_no_memory_or_to_protected_memory_is_an_illegal_address() {
    let parts = ["CUDA_ERROR_ILLEGAL_ADDRESS", "the context is dead"];
    assert_finds(OutOfBounds, &parts, |a, _, p| unsafe { store(a, p ^ 1 << 44) });
    assert_finds(OutOfBounds, &parts, |a, _, _| {
        let mut space = ManuallyDrop::new(a.context().reserve::<i32>(1)?);
        space.map(a, 0, a.context().new_physical(1)?)?;
        space.protect(0, Protection::ReadOnly)?;
        unsafe { store(a, space.as_raw()) }
    });
}

#[test]
fn one_element_too_far_is_out_of_bounds() {
    let parts = ["kernel `sum_self`", "offset 64 of the 64 bytes", ".cu:"];
    assert_finds(OutOfBounds, &parts, |a, _, p| unsafe {
        cuda_kernels::sum_self(a, Launch::linear(17), DevicePtr::from_raw(p), 17)
    });
    assert_finds(OutOfBounds, &["of shared memory, which has 129"], |a, _, p| unsafe {
        let module = Module::from_ptx(
            a.context(),
            &cuda_tests::ordinary::FILES[0].0.replace("[512]", "[129]"),
        )?;
        let (kernel, p) =
            (module.kernel::<(*const u32, *mut u32)>("block_sum")?, DevicePtr::from_raw(p));
        kernel.launch(a, Launch::new(1, 16), (p, p))?;
        std::mem::forget(module);
        Ok(())
    });
}

#[test]
fn a_misaligned_access_names_its_allocation() {
    let parts = ["CUDA_ERROR_MISALIGNED_ADDRESS", "4-byte access to offset 2 of the 64 bytes"];
    assert_finds(Misaligned, &parts, |a, _, p| unsafe { store(a, p + 2) });
}

#[test]
fn reading_what_nothing_wrote_is_found_in_copies_and_kernels() {
    assert_finds(
        Uninitialized,
        &["cuMemcpyDtoHAsync", "byte 12 of the 16 bytes"],
        |a, _, _| unsafe {
            let mut buffer = a.uninit::<i32>(4)?;
            a.fill(&mut buffer.slice_mut(..3)?, 1)?;
            a.download(&buffer).map(drop)
        },
    );
    assert_finds(Uninitialized, &["kernel `sum_self`", "byte 0"], |a, _, _| unsafe {
        cuda_kernels::sum_self(a, one(), &mut a.uninit(1)?, 1)
    });
}

#[test]
fn what_is_still_alive_is_listed_on_request() {
    let machine = Machine::new(Config::new());
    machine.run(|| {
        let ctx = cuda_safe::Context::primary(0).unwrap();
        let buffer = ctx.new_stream().unwrap().zeros::<u8>(77).unwrap();
        let others = (ctx.new_event().unwrap(), Module::from_ptx(&ctx, kernels::PTX).unwrap());
        let alive = machine.alive();
        let kinds: Vec<&str> = alive.iter().map(|text| text.split(" 0x").next().unwrap()).collect();
        assert_eq!(kinds, ["context", "stream", "event", "module", "pool", "the 77 bytes at"]);
        drop((ctx, buffer, others));
        assert_eq!(machine.alive(), [""; 0]);
    });
}

#[test]
#[should_panic(expected = "nothing orders the two")]
fn a_race_that_nobody_waits_for_still_fails_the_test() {
    on(Config::new(), |_, a, b| unsafe {
        let mut p = 0;
        check!(cuMemAlloc(&mut p, 4)).and(store(a, p)).and(store(b, p)).unwrap();
    });
}

#[test]
fn an_ignored_finding_fails_the_process() {
    const NAME: &str = "findings::an_ignored_finding_fails_the_process";
    if std::env::var_os("IGNORE_A_FINDING").is_some() {
        cuda_sim::install();
        let stream = cuda_safe::Context::primary(0).unwrap().new_stream().unwrap();
        _ = stream.download(&unsafe { stream.uninit::<u8>(1) }.unwrap());
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--exact", NAME]).env("IGNORE_A_FINDING", "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("nothing has written")
    );
}

#[test]
fn a_wait_that_nothing_ends_is_found() {
    on(Config::new().patience(std::time::Duration::from_millis(50)), |machine, a, _| {
        let gate = a.context().new_host_flag::<u32>().unwrap();
        a.wait_value(&gate, cuda_safe::Until::AtLeast(1)).unwrap();
        assert!(a.synchronize().unwrap_err().to_string().contains("never ends"));
        assert_eq!(machine.take_findings()[0].kind(), FindingKind::Stuck);
        assert!(cuda_safe::close(gate).is_err());
    });
}

/// Frees on `a` behind a wait for a word, which `b` writes before or after it uses the memory.
unsafe fn free_behind_a_wait(a: &Stream, b: &Stream, word: u64, use_first: bool) -> Result<()> {
    let memory = a.zeros::<u32>(1)?.into_raw()?;
    let value_op = |stream: &Stream, operation| unsafe {
        let mut op = CUstreamBatchMemOpParams::default();
        (op.operation, op.waitValue.address) = (operation, word);
        op.waitValue.__bindgen_anon_1.value = 1;
        check!(cuStreamBatchMemOp(stream.as_raw(), 1, &mut op, 0))
    };
    let write = || value_op(b, CU_STREAM_MEM_OP_WRITE_VALUE_32);
    let set = || unsafe { check!(cuMemsetD8Async(memory, 0, 4, b.as_raw())) };
    if use_first { set().and_then(|()| write()) } else { write().and_then(|()| set()) }?;
    value_op(a, CU_STREAM_MEM_OP_WAIT_VALUE_32)?;
    unsafe { check!(cuMemFreeAsync(memory, a.as_raw())) }
}

#[test]
fn a_wait_for_a_value_orders_a_free_only_after_the_work_before_the_write() {
    on(Config::new(), |_, a, b| unsafe {
        let mut word = 0;
        check!(cuMemAlloc(&mut word, 4)).and(check!(cuMemsetD8(word, 0, 4))).unwrap();
        a.context().synchronize().unwrap();
        free_behind_a_wait(a, b, word, true).and_then(|()| a.synchronize()).unwrap();
    });
    assert_finds(UseAfterFree, &["cuMemFreeAsync"], |a, b, word| unsafe {
        free_behind_a_wait(a, b, word, false)
    });
}
