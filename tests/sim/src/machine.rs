//! The controls that tests use.

use std::fmt;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use cuda_sys::driver::{CUDA_VERSION, CUresult};

use crate::world::{self, Injection, Thread, World};
use crate::{Finding, install};

/// What a [`Machine`] is made of.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) devices: usize,
    pub(crate) memory: usize,
    pub(crate) peer_access: bool,
    pub(crate) memory_pools: bool,
    pub(crate) concurrent_managed_access: bool,
    pub(crate) pageable_access: bool,
    pub(crate) shortcuts: bool,
    pub(crate) driver_version: u32,
    /// As in 90. Without one, the devices say 7.5 and run each file's fullest code.
    pub(crate) architecture: Option<u32>,
    pub(crate) patience: Duration,
}

impl Config {
    /// One device with 8 GiB and memory pools, and a driver as new as the headers.
    pub fn new() -> Self {
        Self {
            devices: 1,
            memory: 8 << 30,
            peer_access: true,
            memory_pools: true,
            concurrent_managed_access: true,
            pageable_access: false,
            shortcuts: false,
            driver_version: CUDA_VERSION,
            architecture: None,
            patience: Duration::from_secs(20),
        }
    }

    /// How many devices there are, from 0 to 64.
    #[must_use]
    pub fn devices(self, devices: usize) -> Self {
        Self { devices, ..self }
    }

    /// The devices' compute capability. A linked kernel then runs the code that such a GPU would: that
    /// of the newest architecture that it was built for and that the GPU has. If there is none, its
    /// launch fails as on the GPU.
    ///
    /// By default the devices say 7.5, and each file runs whichever code has the most kernels.
    #[must_use]
    pub fn compute_capability(self, major: u8, minor: u8) -> Self {
        Self { architecture: Some(u32::from(major) * 10 + u32::from(minor)), ..self }
    }

    pub(crate) fn capability(&self) -> u32 {
        self.architecture.unwrap_or(75)
    }

    /// The shared memory that a kernel may be allowed.
    pub(crate) fn most_shared_bytes(&self) -> usize {
        match self.capability() {
            ..80 => 64 << 10,
            80 | 87 => 163 << 10,
            90..120 => 227 << 10,
            _ => 99 << 10,
        }
    }

    /// The bytes of memory on each device.
    #[must_use]
    pub fn memory(self, memory: usize) -> Self {
        Self { memory, ..self }
    }

    /// Whether devices can enable access to each other's memory. By default they can.
    #[must_use]
    pub fn peer_access(self, peer_access: bool) -> Self {
        Self { peer_access, ..self }
    }

    /// Whether devices have the stream-ordered allocator.
    #[must_use]
    pub fn memory_pools(self, memory_pools: bool) -> Self {
        Self { memory_pools, ..self }
    }

    /// Whether devices say that the host may touch managed memory while kernels run. By default
    /// they do.
    #[must_use]
    pub fn concurrent_managed_access(self, concurrent_managed_access: bool) -> Self {
        Self { concurrent_managed_access, ..self }
    }

    /// Whether kernels can reach ordinary host memory. By default they cannot. Such accesses are
    /// not checked, so a stray pointer then harms the process.
    #[must_use]
    pub fn pageable_access(self, pageable_access: bool) -> Self {
        Self { pageable_access, ..self }
    }

    /// Whether cuda-safe may cache dropped buffers and poll for short work, as it does on a GPU. That
    /// hides uses after free and unwritten reads, so it is only for testing those shortcuts.
    #[must_use]
    pub fn shortcuts(self, shortcuts: bool) -> Self {
        Self { shortcuts, ..self }
    }

    /// How long a call waits for a value or a host function before that counts as stuck. By
    /// default it is 20 seconds.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The CUDA version of the driver. An old one refuses newer PTX, and a newer major runtime.
    #[must_use]
    pub fn driver_version(self, major: u16, minor: u8) -> Self {
        Self { driver_version: u32::from(major) * 1000 + u32::from(minor) * 10, ..self }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new()
    }
}

/// One CUDA call, from [`Machine::calls_during`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The name that C code uses, such as `cuMemAlloc`.
    pub function: &'static str,
    /// What it returned. Zero is success.
    pub status: u32,
}

/// A set of simulated devices, apart from those of tests that run beside it.
///
/// ```
/// use cuda_safe::{Context, ErrorKind};
/// use cuda_sim::{Config, Machine};
///
/// Machine::new(Config::new().memory(1 << 20)).run(|| {
///     let stream = Context::primary(0)?.new_stream()?;
///     assert_eq!(stream.zeros::<u8>(2 << 20).unwrap_err().kind(), ErrorKind::OutOfMemory);
///     Ok::<(), cuda_safe::Error>(())
/// })?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// Contexts, streams and memory stay with their machine on any thread. Raw code must get its
/// `CUdevice` from `cuDeviceGet`, since a bare index means a device of the default machine.
#[derive(Clone, Copy)]
pub struct Machine(usize);

impl Machine {
    /// [Installs](install) the simulator, and builds a machine.
    ///
    /// # Panics
    ///
    /// As for [`install`], or if there are more than 64 devices.
    pub fn new(config: Config) -> Self {
        assert!(
            config.devices <= world::MOST_DEVICES,
            "a machine has at most {} devices",
            world::MOST_DEVICES
        );
        install();
        Self(world::create(config))
    }

    /// The machine that this thread is [running](Self::run) on, or else the default one, which
    /// the whole process shares.
    pub fn current() -> Self {
        Self(Thread::with(|thread| thread.world))
    }

    fn world(self) -> MutexGuard<'static, World> {
        world::get(self.0)
    }

    /// Runs `f` with this thread on this machine, and then runs whatever work is still queued.
    ///
    /// # Panics
    ///
    /// If anything was found that has not been [taken](Self::take_findings).
    #[track_caller]
    pub fn run<R>(self, f: impl FnOnce() -> R) -> R {
        struct Leave(Thread);
        impl Drop for Leave {
            fn drop(&mut self) {
                Thread::with(|thread| std::mem::swap(thread, &mut self.0));
            }
        }
        let _leave = Leave(Thread::with(|thread| std::mem::replace(thread, Thread::on(self.0))));
        let result = f();
        let findings: Vec<String> = self.take_findings().iter().map(Finding::to_string).collect();
        assert!(findings.is_empty(), "the simulator found:\n{}", findings.join("\n"));
        result
    }

    /// Runs all queued work, and hands over what has been found, which then fails nothing more.
    pub fn take_findings(self) -> Vec<Finding> {
        self.world().finish()
    }

    /// Describes each context, stream, event, module, pool, graph and allocation that has not been released.
    /// Destroying a context releases what was made in it, as on a GPU.
    pub fn alive(self) -> Vec<String> {
        self.world().alive()
    }

    /// Makes the `nth` call from now, counting from 1, do nothing and return `code`. A runtime
    /// call returns the same number. Calls that only fetch an error's text do not count.
    pub fn fail_call(self, nth: usize, code: CUresult) {
        self.world().injections.push(Injection { function: None, calls_left: nth, code });
    }

    /// As [`fail_call`](Self::fail_call), counting only calls to `function`, such as `cuMemAlloc`.
    pub fn fail_call_to(self, function: &str, nth: usize, code: CUresult) {
        self.world().injections.push(Injection {
            function: Some(function.into()),
            calls_left: nth,
            code,
        });
    }

    /// Has every later call to `function` run `hook` first, on the caller's thread. A hook that
    /// blocks holds that thread inside the driver, so a test can choose how threads overlap.
    pub fn before_calls_to(self, function: &str, hook: impl Fn() + Send + Sync + 'static) {
        self.world().hooks.insert(function.into(), Arc::new(hook));
    }

    /// Runs `f`, and lists the calls that any thread made to this machine meanwhile.
    pub fn calls_during(self, f: impl FnOnce()) -> Vec<Call> {
        let outer = self.world().log.replace(Vec::new());
        f();
        let mut world = self.world();
        let calls = world.log.take().unwrap_or_default();
        world.log = outer.map(|earlier| [earlier, calls.clone()].concat());
        calls
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Machine").field(&self.world().config).finish()
    }
}
