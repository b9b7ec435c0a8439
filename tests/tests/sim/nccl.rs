//! The communicator's ordering and deadlines, with a stand-in for NCCL whose other rank is a flag.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{ptr, thread};

use cuda_safe::nccl::{self, Communicator, Id, Operation, Reduction};
use cuda_safe::sys::driver::*;
use cuda_safe::sys::nccl::*;
use cuda_safe::{Context, ErrorKind, HostFlag, Result, Until};
use cuda_tests::{Gpu, PATIENCE, gpu, in_child, in_child_with, wait_until};

/// For work that is meant to run out of time. All other work has [`PATIENCE`].
const SHORT: Duration = Duration::from_millis(200);

/// Operations end only while this is 1.
static PEER: LazyLock<HostFlag<u32>> =
    LazyLock::new(|| Context::primary(0).unwrap().new_host_flag().unwrap());
static STATUS: AtomicU32 = AtomicU32::new(0);
static ABORTED: AtomicBool = AtomicBool::new(false);
/// A join ends only once this many have begun.
static RANKS_NEEDED: AtomicU32 = AtomicU32::new(0);
static JOINED: AtomicU32 = AtomicU32::new(0);
static VERSION: AtomicU32 = AtomicU32::new(0);
static QUEUED: AtomicU32 = AtomicU32::new(0);

type Raw = *mut c_void;

extern "C" fn succeed() -> u32 {
    assert!(!ABORTED.load(SeqCst), "a call after the abort");
    0
}

extern "C" fn join(new: &mut Raw) -> ncclResult_t {
    ABORTED.store(false, SeqCst);
    *new = ptr::dangling_mut();
    JOINED.fetch_add(1, SeqCst);
    wait_until("all ranks have come", || JOINED.load(SeqCst) >= RANKS_NEEDED.load(SeqCst));
    ncclInProgress
}

extern "C" fn status(_: Raw, status: &mut u32) -> u32 {
    *status = STATUS.load(SeqCst);
    succeed()
}

extern "C" fn version(code: &mut u32) -> u32 {
    *code = VERSION.load(SeqCst);
    0
}

extern "C" fn end_group() -> ncclResult_t {
    ncclInProgress
}

extern "C" fn abort() -> u32 {
    assert!(!ABORTED.swap(true, SeqCst));
    PEER.store(1);
    0
}

extern "C" fn all_reduce(
    from: u64,
    to: u64,
    len: usize,
    _: u32,
    _: u32,
    _: Raw,
    on: CUstream,
) -> u32 {
    QUEUED.fetch_add(1, SeqCst);
    let mut wait = CUstreamBatchMemOpParams { operation: CU_STREAM_MEM_OP_WAIT_VALUE_32 };
    unsafe {
        (wait.waitValue.address, wait.waitValue.flags) = (PEER.device_ptr().as_raw(), 0);
        wait.waitValue.__bindgen_anon_1.value = 1;
        cuStreamBatchMemOp(on, 1, &mut wait, 0).0 | cuMemcpyDtoDAsync(to, from, 4 * len, on).0
    }
}

fn resolve(name: &CStr) -> *const c_void {
    match name.to_str().unwrap() {
        "ncclCommInitRankConfig" => join as _,
        "ncclCommGetAsyncError" => status as _,
        "ncclGetVersion" if VERSION.load(SeqCst) != 0 => version as _,
        "ncclGroupEnd" => end_group as _,
        "ncclCommAbort" => abort as _,
        "ncclAllReduce" => all_reduce as _,
        "ncclGroupStart" | "ncclCommFinalize" | "ncclCommDestroy" => succeed as _,
        _ => ptr::null(),
    }
}

fn start() -> Gpu {
    cuda_sim::install();
    unsafe { cuda_safe::sys::nccl::TABLE.set_resolver(resolve) }.unwrap();
    let gpu = gpu();
    PEER.store(1);
    gpu
}

#[track_caller]
fn ranks(ctx: &Context, timeout: Duration) -> Result<Communicator> {
    unsafe { ctx.new_communicator(Id::from_bytes(&[0; Id::SIZE])?, 0, 2, timeout) }
}

#[test]
fn work_is_ordered_and_keeps_its_memory_alive() {
    in_child(|| {
        let gpu = start();
        let (ranks, gate) =
            (ranks(&gpu.ctx, PATIENCE).unwrap(), gpu.ctx.new_host_flag::<u32>().unwrap());
        let (x, mut y) = (gpu.a.upload(&[1, 2]).unwrap(), gpu.a.zeros(2).unwrap());
        gpu.b.wait_value(&gate, Until::AtLeast(1)).unwrap();
        ranks.all_reduce(&gpu.b, &x, &mut y, Reduction::Sum).unwrap();
        drop(x);
        gate.store(1);
        assert_eq!(gpu.a.download(&y).unwrap(), [1, 2]);
        cuda_safe::close(ranks).unwrap();
        assert!(!ABORTED.load(SeqCst));
    });
}

#[test]
fn an_operations_time_counts_only_from_its_turn() {
    in_child(|| {
        let gpu = start();
        let ranks = ranks(&gpu.ctx, SHORT).unwrap();
        let (gate, mut x) = (gpu.ctx.new_host_flag::<u32>().unwrap(), gpu.a.upload(&[1]).unwrap());
        PEER.store(0);
        gpu.a.wait_value(&gate, Until::AtLeast(1)).unwrap();
        ranks.all_reduce_in_place(&gpu.a, &mut x, Reduction::Sum).unwrap();
        // The timeout must pass with no effect.
        thread::sleep(2 * SHORT);
        assert!(!ABORTED.load(SeqCst));
        gate.store(1);
        assert!(gpu.a.synchronize().unwrap_err().to_string().contains("within 200ms"));
    });
}

#[test]
fn after_a_failure_nothing_shows_the_output_until_the_communicator_is_dropped() {
    in_child(|| {
        let gpu = start();
        let (x, mut y) = (gpu.a.upload(&[1]).unwrap(), gpu.a.zeros(1).unwrap());
        let (mut pinned, event) = (gpu.ctx.pinned(1).unwrap(), gpu.ctx.new_event().unwrap());
        for (status, timeout, words) in
            [(ncclSuccess, SHORT, "within 200ms"), (ncclRemoteError, PATIENCE, "ncclRemoteError")]
        {
            let (ranks, (say, said)) = (ranks(&gpu.ctx, timeout).unwrap(), mpsc::channel());
            PEER.store(0);
            ranks.all_reduce(&gpu.a, &x, &mut y, Reduction::Sum).unwrap();
            gpu.b.copy(&y, &mut pinned).and(gpu.b.record(&event)).unwrap();
            gpu.b.add_callback(move |outcome| _ = say.send(outcome)).unwrap();
            STATUS.store(status.0, SeqCst);
            let one = cuda_safe::Window::new([1]).unwrap();
            for outcome in [
                gpu.b.download(&y).map(drop),
                said.recv().unwrap(),
                pinned.read().map(drop),
                gpu.a.download(&pinned).map(drop),
                gpu.a.copy_batch((0..20).map(|_| (&y, [0]))),
                gpu.a.copy_window(&pinned, one, &mut [0], one),
                event.is_done().map(drop),
                gpu.a.is_done().map(drop),
                event.synchronize(),
                gpu.a.synchronize(),
                gpu.ctx.synchronize(),
                ranks.all_reduce(&gpu.a, &x, &mut y, Reduction::Sum),
            ] {
                let error = outcome.unwrap_err();
                assert_eq!((error.kind(), error.location().file()), (ErrorKind::Network, file!()));
                assert!(error.to_string().contains(words), "{error}");
            }
            STATUS.store(0, SeqCst);
            cuda_safe::close(ranks).and(gpu.ctx.synchronize()).unwrap();
        }

        let ranks = ranks(&gpu.ctx, SHORT).unwrap();
        PEER.store(0);
        ranks.all_reduce(&gpu.a, &x, &mut y, Reduction::Sum).unwrap();
        gpu.a.launch_host(|| ()).unwrap();
        drop(gpu.a.synchronize_async());
        wait_until("the communicator is aborted", || ABORTED.load(SeqCst));
        assert_eq!(cuda_safe::close(ranks).unwrap_err().kind(), ErrorKind::Network);
    });
}

#[test]
fn a_call_that_never_ends_is_aborted() {
    in_child(|| {
        let gpu = start();
        let (joined, mut x) = (ranks(&gpu.ctx, SHORT).unwrap(), gpu.a.zeros::<f32>(1).unwrap());
        STATUS.store(ncclInProgress.0, SeqCst);
        let error = joined.all_reduce_in_place(&gpu.a, &mut x, Reduction::Max).unwrap_err();
        assert!(error.to_string().contains("ncclAllReduce did not end") && ABORTED.load(SeqCst));
        drop(joined);
        let error = ranks(&gpu.ctx, SHORT).unwrap_err();
        assert!(error.to_string().contains("InitRankConfig did not end") && ABORTED.load(SeqCst));
    });
}

#[test]
fn mistakes_are_refused_before_anything_is_queued() {
    in_child(|| {
        let (gpu, id) = (start(), Id::from_bytes(&[0; Id::SIZE]).unwrap());
        let (joined, own) =
            (ranks(&gpu.ctx, PATIENCE).unwrap(), gpu.ctx.device().new_context().unwrap());
        let [x, mut y, mut three] = [2, 2, 3].map(|len| gpu.a.zeros::<u32>(len).unwrap());
        let (elsewhere, sum) = (own.new_stream().unwrap(), Reduction::Sum);
        let good_and_bad = [Operation::all_reduce(&x, &mut y, sum), Operation::send(&x, 2)];
        for (outcome, words) in [
            (joined.group(&gpu.a, good_and_bad), "no rank 2 among 2"),
            (joined.all_reduce(&gpu.a, &x, &mut three, sum), "2 elements into 3"),
            (joined.all_gather(&gpu.a, &x, &mut y), "2 elements into 2"),
            (joined.reduce_scatter(&gpu.a, &x, &mut y, sum), "2 elements into 2"),
            (joined.reduce(&gpu.a, &mut y, sum, 2), "no rank 2"),
            (joined.send(&elsewhere, &x, 1), "another context"),
            (joined.send(&gpu.a, &elsewhere.zeros::<u8>(1).unwrap(), 1), "another context"),
            (gpu.ctx.capture(|s| joined.send(s, &x, 1)).map(drop), "cannot be captured"),
            (ranks(&own, PATIENCE).map(drop), "primary context"),
            (unsafe { gpu.ctx.new_communicator(id, 2, 2, PATIENCE) }.map(drop), "no rank 2"),
            (
                unsafe { gpu.ctx.new_communicator(id, 0, 2, Duration::ZERO) }.map(drop),
                "timeout is zero",
            ),
            (Id::from_bytes(&[0; 127]).map(drop), "127 bytes, not 128"),
            (nccl::version().map(drop), "ncclGetVersion failed with MISSING_SYMBOL"),
        ] {
            let error = outcome.unwrap_err();
            assert!(
                error.to_string().contains(words) && error.location().file() == file!(),
                "{error}"
            );
        }
        assert_eq!(QUEUED.load(SeqCst), 0);
    });
}

/// Joins one communicator from this many threads, and says how each fared.
fn join_from_threads(ctx: &Context, threads: u32) -> Vec<Result<()>> {
    RANKS_NEEDED.store(JOINED.load(SeqCst) + threads, SeqCst);
    thread::scope(|scope| {
        let join = || ranks(ctx, PATIENCE).map(drop);
        let all = Vec::from_iter((0..threads).map(|_| scope.spawn(join)));
        all.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn ranks_that_share_a_process_are_all_refused_by_an_old_nccl() {
    in_child(|| {
        VERSION.store(22_203, SeqCst);
        let gpu = start();
        for outcome in join_from_threads(&gpu.ctx, 2) {
            let text = outcome.unwrap_err().to_string();
            assert!(text.contains("NCCL 2.22") && text.contains("update to 2.23"), "{text}");
        }
        assert!(join_from_threads(&gpu.ctx, 1)[0].is_ok());
        VERSION.store(22_304, SeqCst);
        assert!(join_from_threads(&gpu.ctx, 2).iter().all(Result::is_ok));
    });
}

#[test]
fn ranks_may_share_a_process_if_an_old_nccl_has_direct_access_turned_off() {
    in_child_with(
        |child| _ = child.env("NCCL_P2P_DIRECT_DISABLE", "1"),
        || {
            VERSION.store(22_203, SeqCst);
            assert!(join_from_threads(&start().ctx, 2).iter().all(Result::is_ok));
        },
    );
}
