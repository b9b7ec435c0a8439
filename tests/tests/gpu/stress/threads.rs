//! Many threads doing everything at once, and checking each result.

use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{fs, ptr, thread};

use cuda_safe::sys::driver::{cuCtxGetCurrent, cuCtxSetCurrent};
use cuda_safe::{Buffer, Context, Result, StagingOptions, Stream, check};
use cuda_sim::Machine;
use cuda_tests::{Gpu, gpu, in_child, threads_named, wait_until};

use crate::futures::block_on;
use crate::{bump, open_descriptors};

const THREADS: usize = 16;

/// Each thread does this many rounds, however slow the machine is, and more if there is time.
const FEWEST_ROUNDS: usize = 12;

/// A buffer whose elements count up from a number.
type Parcel = (Buffer<i32>, i32);

struct Shared<'a> {
    gpu: &'a Gpu,
    foreign: &'a Context,
    /// Filled by one thread, and checked and dropped by another.
    post: Mutex<Vec<Parcel>>,
    /// Every thread adds to it.
    total: Mutex<Parcel>,
    /// Every thread reads it.
    constant: Buffer<i32>,
    largest_power: u32,
}

fn counting(first: i32, len: usize) -> Vec<i32> {
    (first..first + len as i32).collect()
}

#[track_caller]
fn assert_counts(found: &[i32], first: i32, len: usize) {
    assert!(found.iter().copied().eq(first..first + len as i32), "{len} from {first}");
}

fn round(shared: &Shared<'_>, own: &mut Stream, random: &mut fastrand::Rng) -> Result<()> {
    let (ctx, power) = (&shared.gpu.ctx, random.u32(0..=shared.largest_power));
    if random.u8(..16) == 0 {
        *own = ctx.new_stream()?;
    }
    let [s, t, u] = [(); 3].map(|()| [&shared.gpu.a, &shared.gpu.b, own, own][random.usize(..4)]);
    let (first, len) = (random.i32(..1 << 20), random.usize(1..=1 << power));
    let mut x = s.upload(&counting(first, len))?;
    bump(t, &mut x, 1)?;
    match random.u8(..8) {
        0 => assert_counts(&u.download(&x)?, first + 1, len),
        1 => assert_counts(&block_on(u.download_async(&x))?, first + 1, len),
        2 => {
            let (graph, ()) = ctx.capture(|s| bump(s, &mut x, 2))?;
            u.replay(&graph).and(s.replay(&graph))?;
            drop(graph);
            assert_counts(&t.download(&x)?, first + 5, len);
        }
        3 => {
            let (len, (say, said)) = (len.min(1 << 16), mpsc::channel());
            let mut pinned = ctx.pinned::<i32>(len)?;
            u.copy(&x.slice(..len)?, &mut pinned)?;
            u.add_callback(move |outcome| _ = say.send(outcome.and_then(|()| pinned.into_vec())))?;
            drop(x);
            assert_counts(&said.recv().unwrap()?, first + 1, len);
        }
        4 => {
            let (mut left, mut right) = x.split_at_mut(len / 2)?;
            u.copy(&counting(7, len / 2), &mut left).and(bump(s, &mut right, 6 - first))?;
            let mut back = vec![0; len];
            t.copy(&x, &mut back).map(|()| assert_counts(&back, 7, len))?;
        }
        5 => {
            let (total, first) = &mut *shared.total.lock().unwrap();
            *first += 1;
            bump(u, total, 1)?;
        }
        6 => assert_counts(&u.download(&t.upload(&shared.constant)?)?, 0, 1000),
        _ => {
            let mut post = shared.post.lock().unwrap();
            post.push((x, first + 1));
            let Some((x, first)) = (post.len() > THREADS).then(|| post.remove(0)) else {
                return Ok(());
            };
            drop(post);
            assert_counts(&u.download(&x)?, first, x.len());
        }
    }
    Ok(())
}

/// Says how many rounds there were.
fn work(gpu: &Gpu, foreign: &Context, time: Duration) -> Result<usize> {
    let shared = &Shared {
        gpu,
        foreign,
        post: Mutex::default(),
        total: Mutex::new((gpu.a.upload(&counting(0, 100))?, 0)),
        constant: gpu.a.upload(&counting(0, 1000))?,
        largest_power: if cuda_sim::is_installed() { 9 } else { 22 },
    };
    let end = Instant::now() + time;
    let one_thread = move || {
        let (mut own, mut random, mut rounds) = (gpu.ctx.new_stream()?, fastrand::Rng::new(), 0);
        while rounds < FEWEST_ROUNDS || Instant::now() < end {
            let (other, mut after) = (shared.foreign.as_raw(), ptr::null_mut());
            let before = [ptr::null_mut(), other, gpu.ctx.as_raw()][random.usize(..3)];
            unsafe { check!(cuCtxSetCurrent(before))? };
            round(shared, &mut own, &mut random)?;
            unsafe { check!(cuCtxGetCurrent(&mut after))? };
            assert!(after == before || before.is_null());
            rounds += 1;
        }
        Ok(rounds)
    };
    let rounds = thread::scope(|scope| {
        let all = Vec::from_iter((0..THREADS).map(|_| scope.spawn(one_thread)));
        all.into_iter().map(|thread| thread.join().unwrap()).sum::<Result<usize>>()
    })?;
    let (total, first) = &*shared.total.lock().unwrap();
    assert_counts(&gpu.b.download(total)?, *first, 100);
    Ok(rounds)
}

/// Once our helper threads have ended: bytes of device memory in our pool, bytes of host memory
/// that the driver has mapped, threads and descriptors.
fn holdings(ctx: &Context) -> Result<[usize; 4]> {
    ctx.synchronize()?;
    ctx.set_staging(StagingOptions::off()).and(ctx.set_staging(StagingOptions::new()))?;
    ctx.pool()?.trim(0)?;
    wait_until("the helper threads end", || {
        threads_named("cuda-copy") + threads_named("cuda-callback") == 0
    });
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let of_driver =
        maps.lines().filter(|line| line.contains("/dev/zero") || line.contains("/dev/nvidiactl"));
    let bytes = |line: &str| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        usize::from_str_radix(end, 16).unwrap() - usize::from_str_radix(start, 16).unwrap()
    };
    let (pinned, threads) =
        (of_driver.map(bytes).sum::<usize>(), fs::read_dir("/proc/self/task").unwrap());
    Ok([
        ctx.pool()?.usage()?.reserved,
        pinned + ctx.staging_bytes(),
        threads.count(),
        open_descriptors(),
    ])
}

/// The streams, graphs, allocations and the like that there are, which only the simulator can tell.
/// Events do not count, since a context keeps as many as it has ever needed at once.
fn objects() -> Vec<String> {
    let alive = cuda_sim::is_installed().then(|| Machine::current().alive());
    alive.into_iter().flatten().filter(|object| !object.starts_with("event")).collect()
}

fn stress() -> Result<()> {
    let gpu = gpu();
    let [warm_up, time] =
        if cuda_sim::is_installed() { [1, 3] } else { [5, 60] }.map(Duration::from_secs);
    let (foreign, free) =
        (gpu.ctx.device().new_context()?, || gpu.ctx.memory_info().map(|info| info.free));
    // The driver starts threads of its own, and keeps what it has made for streams and graphs.
    work(&gpu, &foreign, warm_up)?;
    // A context keeps as many streams for captures as it has needed at once.
    gpu.ctx.capture(|s| (0..THREADS).map(|_| s.fork()).collect::<Result<Vec<_>>>().map(drop))?;
    let (before, at_first) = ((holdings(&gpu.ctx)?, free()?), objects());
    let rounds = work(&gpu, &foreign, time)?;
    let after = (holdings(&gpu.ctx)?, free()?);
    eprintln!(
        "{rounds} rounds; pool, pinned, threads, descriptors and free: {before:?}, then {after:?}"
    );
    assert_eq!(objects().len(), at_first.len(), "{at_first:#?}, then {:#?}", objects());
    // The driver's own queues and tables come and go, a page of 2 MiB at a time.
    let near = |now: usize, then: usize| now.abs_diff(then) <= 8 << 20;
    assert!(near(after.0[1], before.0[1]) && near(after.1, before.1));
    assert_eq!([0, 2, 3].map(|at| after.0[at]), [0, 2, 3].map(|at| before.0[at]));
    Ok(())
}

#[test]
fn sixteen_threads_get_right_results_and_give_everything_back() {
    in_child(|| stress().unwrap());
}

#[test]
fn replays_on_a_shared_stream_leave_other_threads_work_in_order() -> Result<()> {
    let gpu = gpu();
    let end = Instant::now() + Duration::from_secs(if cuda_sim::is_installed() { 1 } else { 10 });
    let one_thread = || {
        let (own, mut x, mut y) = (gpu.ctx.new_stream()?, gpu.a.zeros(1)?, gpu.b.zeros(1)?);
        let (graph, ()) = gpu.ctx.capture(|s| bump(s, &mut y, 1))?;
        let (any, mut rounds) = (|| [&gpu.a, &gpu.b, &own][fastrand::usize(..3)], 0);
        while rounds < FEWEST_ROUNDS as i32 || Instant::now() < end {
            rounds += 1;
            any().copy(&[2 * rounds], &mut x).and(bump(any(), &mut x, 1))?;
            assert_eq!(any().download(&x)?, [2 * rounds + 1]);
            any().replay(&graph)?;
        }
        assert_eq!(own.download(&y)?, [rounds]);
        Ok(())
    };
    thread::scope(|scope| {
        let all = Vec::from_iter((0..THREADS).map(|_| scope.spawn(one_thread)));
        all.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}
