//! What the integration tests share.
#![allow(unsafe_code)]

mod child;
pub mod ordinary;
mod waiting;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, Once, PoisonError, mpsc};
use std::time::Duration;

use cuda_safe::{Buffer, Context, Device, Launch, Stream};
use cuda_sim::{Config, FindingKind, Machine};

pub use self::child::{Peer, in_child, in_child_with, with_peer};
pub use self::waiting::{Busy, PATIENCE, threads_named, wait_until};

/// The kernels of kernels/probes.cu.
pub mod kernels {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

    /// The same kernels, to load at run time.
    pub const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/probes.ptx"));
}

/// The kernels of kernels/foreign, which were not written with Rust in mind.
pub mod foreign {
    include!(concat!(env!("OUT_DIR"), "/foreign.rs"));
    include!(concat!(env!("OUT_DIR"), "/relocatable.rs"));
}

/// The templates and host functions of kernels/patterns.
pub mod patterns {
    include!(concat!(env!("OUT_DIR"), "/patterns.rs"));
}

/// The kernels of kernels/patterns/by_architecture.cu.
pub mod by_architecture {
    include!(concat!(env!("OUT_DIR"), "/by_architecture.rs"));
}

/// The two builds of kernels/patterns/twin.cu.
pub mod twins {
    /// The build that adds 1.
    pub mod small {
        include!(concat!(env!("OUT_DIR"), "/small_twin.rs"));
    }

    /// The build that adds 1000.
    pub mod large {
        include!(concat!(env!("OUT_DIR"), "/large_twin.rs"));
    }
}

/// The kernels and variables of kernels/features.cu.
pub mod features {
    include!(concat!(env!("OUT_DIR"), "/features.rs"));
}

/// The kernel and the variable of kernels/link.cu.
pub mod linking {
    include!(concat!(env!("OUT_DIR"), "/linking.rs"));
}

/// The kernels of kernels/programs.cu.
pub mod programs {
    include!(concat!(env!("OUT_DIR"), "/programs.rs"));
}

/// The kernels of kernels/textures.cu.
pub mod textures {
    include!(concat!(env!("OUT_DIR"), "/textures.rs"));
}

/// The kernels of kernels/hopper.cu, kernels/mistakes.cu and kernels/modern.cu.
pub mod hopper {
    include!(concat!(env!("OUT_DIR"), "/hopper.rs"));
}

/// Launches a kernel on 64 words. Unless the last argument is true, it has a race in shared memory.
pub type Racy = fn(&Stream, &mut Buffer<u32>, bool) -> cuda_safe::Result<()>;

macro_rules! racy {
    ($($name:ident),*) => {
        // SAFETY: each kernel touches 64 words, with or without its race.
        [$((stringify!($name), |s, x, careful| unsafe { hopper::$name(s, Launch::new(1, 64), x, careful) })),*]
    };
}

/// The kernels of kernels/mistakes.cu that can lack a barrier or an atomic, with their names.
pub const MISSING_BARRIERS: [(&str, Racy); 7] =
    racy![reverse, rotate_twice, swap_lanes, swap_warps, reduce, histogram, bytes];

/// The kernels of kernels/conditions.cu.
pub mod conditions {
    include!(concat!(env!("OUT_DIR"), "/conditions.rs"));
}

/// The samples' linked kernels.
pub mod samples {
    include!(concat!(env!("OUT_DIR"), "/samples.rs"));
}

/// Long enough for the host to run far ahead, so that a missing wait shows.
pub const STALL_MS: u32 = 150;

/// The longest that one test may take.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// A context and two streams, for one test at a time: some driver calls wait for the whole
/// device, which would hide another test's races.
#[derive(Debug)]
pub struct Gpu {
    /// The first stream.
    pub a: Stream,
    /// The second stream.
    pub b: Stream,
    /// The primary context.
    pub ctx: Context,
    _watchdog: mpsc::Sender<()>,
    _alone: MutexGuard<'static, ()>,
}

impl Gpu {
    /// Accepts the mistakes that a test has made on purpose. Only the simulator can confirm them.
    #[track_caller]
    pub fn expect_findings(&self, expected: &[FindingKind]) {
        if cuda_sim::is_installed() {
            let found = Machine::current().take_findings();
            assert!(
                found.iter().map(|finding| finding.kind()).eq(expected.iter().copied()),
                "{found:#?}"
            );
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.expect_findings(&[]);
        }
    }
}

/// Waits for its turn on the GPU, or on the simulator if there is none. `CUDA_TESTS_ON`, set to
/// `gpu` or `sim`, insists on one of them.
pub fn gpu() -> Gpu {
    static START: Once = Once::new();
    let _alone = turn();
    START.call_once(|| {
        // Loading a kernel at its first launch would wait for the device, and so hide races.
        if std::env::var_os("CUDA_MODULE_LOADING").is_none() {
            // SAFETY: only CUDA reads the environment without Rust's lock, and it has not started.
            unsafe { std::env::set_var("CUDA_MODULE_LOADING", "EAGER") };
        }
        match std::env::var("CUDA_TESTS_ON").as_deref() {
            Ok("gpu") => {}
            Ok("sim") => cuda_sim::install(),
            Ok(other) => panic!("CUDA_TESTS_ON is `{other}`, and should be `gpu` or `sim`"),
            Err(_) => _ = cuda_sim::install_if_no_gpu(),
        }
        cuda_safe::set_drop_hook(|error| {
            eprintln!("a destructor failed: {error}");
            std::process::abort();
        });
    });
    // The runtime's reference keeps the context from being started anew for each test.
    cuda_safe::runtime::set_current_device(Device::new(0).unwrap()).unwrap();
    let ctx = Context::primary(0).unwrap();
    ctx.synchronize().unwrap();
    Gpu {
        a: ctx.new_stream().unwrap(),
        b: ctx.new_stream().unwrap(),
        ctx,
        _watchdog: watchdog(),
        _alone,
    }
}

/// Runs `test`, a closure written directly in a test function, with two streams of a GPU of compute
/// capability 9.0 or later. Unless the real GPU is one, that is a simulated GPU.
pub fn on_hopper(test: impl FnOnce(&Stream, &Stream) -> cuda_safe::Result<()>) {
    let gpu = gpu();
    if cuda_sim::is_installed() {
        drop(gpu);
        Machine::new(Config::new().compute_capability(9, 0)).run(|| {
            let ctx = Context::primary(0).unwrap();
            test(&ctx.new_stream().unwrap(), &ctx.new_stream().unwrap()).unwrap();
        });
    } else if gpu.ctx.device().compute_capability().unwrap().major() >= 9 {
        test(&gpu.a, &gpu.b).unwrap();
    } else {
        assert!(child::rerun_on_simulator(&test).success());
    }
}

fn turn() -> MutexGuard<'static, ()> {
    static ALONE: Mutex<()> = Mutex::new(());
    ALONE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ends the process unless the result is dropped in time. Nothing else can stop a hung kernel.
fn watchdog() -> mpsc::Sender<()> {
    let (alive, dropped) = mpsc::channel();
    let test = std::thread::current();
    std::thread::spawn(move || {
        if dropped.recv_timeout(TIME_LIMIT) == Err(mpsc::RecvTimeoutError::Timeout) {
            _ = writeln!(std::io::stderr(), "{} has hung", test.name().unwrap_or("a test"));
            std::process::abort();
        }
    });
    alive
}

/// Holds back later work on `stream` for [`STALL_MS`].
pub fn stall(stream: &Stream) {
    // SAFETY: the kernel touches no memory.
    unsafe { kernels::delay(stream, Launch::new(1, 1), STALL_MS) }.unwrap();
}
