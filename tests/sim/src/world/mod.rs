//! The state of one simulated machine. One lock guards it, and every call holds that throughout.

mod allocation;
mod arrays;
mod blocking;
mod capture;
mod conditionals;
mod contexts;
mod events;
mod gemm;
mod graphs;
mod linked;
mod managed;
mod mappings;
mod memory;
mod modules;
mod order;
mod pools;
mod ranges;
mod registered;
mod streams;
mod touch;
mod views;
mod work;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use cuda_sys::driver::{
    CUDA_ERROR_INVALID_HANDLE, CUDA_ERROR_INVALID_VALUE, CUresult, cudaError_enum,
};

pub(crate) use self::allocation::Kind;
pub(crate) use self::arrays::image;
pub(crate) use self::blocking::{BLOCKED, Callback, HostFn, ValueOp};
pub(crate) use self::capture::Point;
pub(crate) use self::gemm::{Gemm, Operand};
pub(crate) use self::linked::learn_linked;
pub(crate) use self::mappings::PAGE;
pub(crate) use self::memory::HEAP_BYTES;
pub(crate) use self::modules::{MOST_SHARED_BYTES, MOST_THREADS, MULTIPROCESSORS};
pub(crate) use self::views::expect_launch;
pub(crate) use self::work::{Rows, Work};
use crate::{Call, Config, Finding, FindingKind, lock};

/// A machine's devices take this many handles, so that a `CUdevice` tells its machine.
pub(crate) const MOST_DEVICES: usize = 64;

/// Machines are never freed: values that outlive a test may still point into them.
static WORLDS: LazyLock<Mutex<Vec<&'static Mutex<World>>>> =
    LazyLock::new(|| Mutex::new(vec![World::leak(0, Config::new())]));

/// The handle of a context, stream, event, module or function. Its upper half is the machine's
/// number, and none is ever used twice.
pub(crate) type Id = usize;

pub(crate) struct World {
    pub(crate) number: usize,
    pub(crate) config: Config,
    pub(crate) injections: Vec<Injection>,
    /// By the name of the function that each runs before.
    pub(crate) hooks: BTreeMap<String, Arc<dyn Fn() + Send + Sync>>,
    pub(crate) log: Option<Vec<Call>>,
    /// Not yet taken by a test.
    findings: Vec<Finding>,
    /// How the call in progress must fail, because of a finding.
    pub(crate) verdict: Option<Failure>,
    /// The stream that each cuBLAS handle is set to, as the program named it.
    pub(crate) blas_streams: BTreeMap<Id, usize>,
    last_id: Id,
    /// Counts operations and host waits, in the order in which the host made them.
    sequence: u64,
    nanoseconds: u64,
    contexts: BTreeMap<Id, contexts::Context>,
    primaries: BTreeMap<usize, contexts::Primary>,
    streams: BTreeMap<Id, streams::Queue>,
    /// The sequence numbers of the operations that have not run.
    unfinished: BTreeSet<u64>,
    events: BTreeMap<Id, events::Event>,
    modules: BTreeMap<Id, modules::Module>,
    functions: BTreeMap<Id, modules::Function>,
    memory: memory::Memory,
    mappings: mappings::Mappings,
    arrays: arrays::Arrays,
    pools: BTreeMap<Id, pools::Pool>,
    graphs: BTreeMap<Id, graphs::Graph>,
    /// By the graph that each is recording.
    captures: BTreeMap<Id, capture::Capture>,
    /// The end of each executable graph's last launch.
    last_launches: BTreeMap<Id, order::Clock>,
    /// The value of each graph's conditions, by their handles.
    conditions: BTreeMap<u64, u32>,
    /// The last stream memory operation to write each address.
    last_writes: BTreeMap<u64, Arc<order::Op>>,
    /// Calls of host code that have not run. While there are any, a thread works towards them.
    driven: Vec<Arc<order::Op>>,
}

pub(crate) struct Injection {
    pub(crate) function: Option<String>,
    pub(crate) calls_left: usize,
    pub(crate) code: CUresult,
}

/// A failed call. The message becomes the text of its code.
#[derive(Clone)]
pub(crate) struct Failure {
    pub(crate) code: CUresult,
    pub(crate) message: Option<String>,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl From<cudaError_enum> for Failure {
    fn from(code: CUresult) -> Self {
        Self { code, message: None }
    }
}

pub(crate) fn fail<T>(code: CUresult, message: impl Into<String>) -> Result<T> {
    Err(Failure { code, message: Some(message.into()) })
}

pub(crate) fn invalid<T>(message: impl Into<String>) -> Result<T> {
    fail(CUDA_ERROR_INVALID_VALUE, message)
}

fn bad_handle(what: &str) -> Failure {
    Failure { code: CUDA_ERROR_INVALID_HANDLE, message: Some(format!("that is not a live {what}")) }
}

/// What CUDA keeps for each thread.
#[derive(Default)]
pub(crate) struct Thread {
    pub(crate) world: usize,
    pub(crate) contexts: Vec<Id>,
    pub(crate) runtime_error: u32,
    /// What the next launch has been declared to use.
    views: Vec<cuda_sys::checker::View>,
    /// The last failure that had something of its own to say.
    pub(crate) explained: Option<Failure>,
}

impl Thread {
    pub(crate) fn on(world: usize) -> Self {
        Self { world, ..Self::default() }
    }

    pub(crate) fn with<R>(f: impl FnOnce(&mut Self) -> R) -> R {
        thread_local! {
            // Never dropped, since other thread-locals' destructors may make CUDA calls.
            static THREAD: std::mem::ManuallyDrop<RefCell<Thread>> = Default::default();
        }
        THREAD.with(|thread| f(&mut thread.borrow_mut()))
    }

    pub(crate) fn context() -> Option<Id> {
        Self::with(|thread| thread.contexts.last().copied())
    }
}

pub(crate) fn create(config: Config) -> usize {
    let mut worlds = lock(&WORLDS);
    let number = worlds.len();
    worlds.push(World::leak(number, config));
    number
}

/// A number that is no machine's comes from a bad handle, which the default machine will refuse.
pub(crate) fn get(number: usize) -> MutexGuard<'static, World> {
    let worlds = lock(&WORLDS);
    let world = *worlds.get(number).unwrap_or(&worlds[0]);
    drop(worlds);
    lock(world)
}

/// What no test has taken, on any machine that is not in use at this moment.
pub(crate) fn finish_all() -> Vec<Finding> {
    lock(&WORLDS)
        .iter()
        .filter_map(|world| world.try_lock().ok())
        .flat_map(|mut world| world.finish())
        .collect()
}

impl World {
    fn leak(number: usize, config: Config) -> &'static Mutex<Self> {
        Box::leak(Box::new(Mutex::new(Self {
            blas_streams: BTreeMap::new(),
            number,
            config,
            injections: Vec::new(),
            hooks: BTreeMap::new(),
            log: None,
            findings: Vec::new(),
            verdict: None,
            last_id: number << 32 | 0x100,
            sequence: 0,
            nanoseconds: 0,
            contexts: BTreeMap::new(),
            primaries: BTreeMap::new(),
            streams: BTreeMap::new(),
            unfinished: BTreeSet::new(),
            events: BTreeMap::new(),
            modules: BTreeMap::new(),
            functions: BTreeMap::new(),
            memory: memory::Memory::default(),
            mappings: mappings::Mappings::default(),
            arrays: arrays::Arrays::default(),
            pools: BTreeMap::new(),
            graphs: BTreeMap::new(),
            captures: BTreeMap::new(),
            last_launches: BTreeMap::new(),
            conditions: BTreeMap::new(),
            last_writes: BTreeMap::new(),
            driven: Vec::new(),
        })))
    }

    pub(crate) fn new_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    /// Notes a finding, and makes the call in progress fail with `code`.
    pub(crate) fn find(&mut self, kind: FindingKind, code: CUresult, message: String) -> Failure {
        let failure =
            Failure { code, message: Some(format!("the simulator found that {message}")) };
        self.findings.push(Finding { kind, message });
        self.verdict.get_or_insert(failure.clone());
        failure
    }

    pub(crate) fn finish(&mut self) -> Vec<Finding> {
        self.run(&self.frontier_of(|_| true));
        self.verdict = None;
        self.empty_quarantine(0);
        std::mem::take(&mut self.findings)
    }

    pub(crate) fn alive(&self) -> Vec<String> {
        let named = |what: &str, id: &Id| format!("{what} {}", short(*id));
        let streams = self.streams.iter().filter(|(_, queue)| queue.is_users());
        let modules = self.modules.iter().filter(|(_, module)| module.is_users());
        let pools = self.pools.iter().filter(|(_, pool)| pool.is_users());
        let graphs = self.graphs.iter().filter(|(_, graph)| graph.role != graphs::Role::Child);
        (self.users_contexts().map(|id| named("context", &id)))
            .chain(streams.map(|(id, _)| named("stream", id)))
            .chain(self.events.keys().map(|id| named("event", id)))
            .chain(modules.map(|(id, _)| named("module", id)))
            .chain(pools.map(|(id, _)| named("pool", id)))
            .chain(graphs.map(|(id, _)| named("graph", id)))
            .chain(self.memory.alive())
            .chain(self.mappings.alive())
            .chain(self.arrays.alive())
            .collect()
    }
}

/// A handle as messages show it.
fn short(id: Id) -> String {
    format!("{id:#x}")
}
