//! The C functions that stand in for the driver's and the runtime's.
#![allow(unsafe_code, non_snake_case)]

/// Defines functions, each checked against the signature in the headers, and `table` to list them.
///
/// After `on` comes the handle that tells the machine, if there is one. A body is unsafe code
/// whose contract is that of the CUDA function.
macro_rules! functions {
    ($library:ident, $status:ty, |$world:ident, $what:ident| $(
        $name:ident($($arg:ident: $ty:ty),*) $(on $machine:expr)? => $body:expr;
    )*) => {
        pub(super) fn table() -> Vec<$crate::api::Entry> {
            vec![$({
                #[allow(unused_unsafe, unused_variables, clippy::too_many_arguments)]
                unsafe extern "C" fn function($($arg: $ty),*) -> $status {
                    let machine = None$(.or($machine))?;
                    // SAFETY: the caller keeps the contract of the function that this stands in for.
                    let body = |$world: &mut $crate::world::World, $what: &str| unsafe { $body };
                    $crate::api::Status::call(stringify!($name), machine, body)
                }
                const _: unsafe fn($($ty),*) -> $status = cuda_sys::$library::$name;
                (stringify!($name), function as *const std::ffi::c_void)
            }),*]
        }
    };
}

mod arrays;
mod blas;
mod contexts;
mod devices;
mod errors;
mod graphs;
mod kernels;
mod linked;
mod mappings;
mod memory;
mod modules;
mod partitions;
mod pools;
mod redirect;
mod runtime;
mod streams;
mod strided;
mod tensor_maps;

use std::ffi::{CStr, CString, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::{Duration, Instant};

use cuda_sys::Table;
use cuda_sys::driver::{
    self, CUDA_ERROR_NOT_SUPPORTED, CUDA_ERROR_UNKNOWN, CUDA_SUCCESS, CUdevice, CUresult,
};
use cuda_sys::runtime::{cudaError, cudaErrorNotReady, cudaSuccess};

use crate::world::{self, BLOCKED, Failure, Id, Result, Thread, World, fail, invalid};
use crate::{Call, FindingKind};

/// A function's C name and its address.
type Entry = (&'static str, *const c_void);

pub(crate) fn install(missing: &[&str]) -> std::result::Result<(), String> {
    let tables = [&driver::TABLE, &cuda_sys::runtime::TABLE];
    if let Some(name) =
        missing.iter().find(|name| tables.iter().all(|table| table.symbol(name).is_none()))
    {
        return Err(format!("`{name}` is not a CUDA function"));
    }
    let driver = [
        arrays::table(),
        contexts::table(),
        devices::table(),
        graphs::table(),
        kernels::table(),
        mappings::table(),
        memory::table(),
        modules::table(),
        partitions::table(),
        pools::table(),
        tensor_maps::table(),
        streams::table(),
        strided::table(),
    ];
    fill(
        tables[0],
        [&driver.concat(), &contexts::creators()[..], &graphs::versioned(), &errors::driver()]
            .concat(),
        missing,
    )?;
    let runtime = [&runtime::table(), &linked::table(), &errors::runtime()[..]].concat();
    redirect::runtime(&fill(tables[1], runtime, missing)?)?;
    blas::install()?;
    let is_watching = || !world::get(this_machine()).config.shortcuts;
    cuda_sys::checker::register(cuda_sys::checker::Tool {
        is_watching,
        expect_launch: world::expect_launch,
    });
    if cuda_sys::linked::listen(world::learn_linked) {
        Ok(())
    } else {
        Err("something else listens for linked kernels".into())
    }
}

/// Returns each symbol of the table, with the function that now answers for it or null.
fn fill(
    table: &Table,
    entries: Vec<Entry>,
    missing: &[&str],
) -> std::result::Result<Vec<(CString, *const c_void)>, String> {
    // Both status types are 32 bits with 801 for "not supported", and in C the caller cleans up
    // its own arguments.
    extern "C" fn in_driver() -> CUresult {
        let message = Some("the simulator does not model this call".into());
        errors::explain(Failure { code: CUDA_ERROR_NOT_SUPPORTED, message })
    }
    // C++ often ignores a status, and asks for the last error afterwards.
    extern "C" fn in_runtime() -> CUresult {
        Thread::with(|thread| thread.runtime_error = CUDA_ERROR_NOT_SUPPORTED.0 as _);
        in_driver()
    }
    let not_supported = if std::ptr::eq(table, &driver::TABLE) { in_driver } else { in_runtime };
    let mut answers = Vec::new();
    let resolver = |symbol: &CStr| {
        let means_it = |name: &str| table.symbol(name) == Some(symbol);
        let address = match entries.iter().find(|(name, _)| means_it(name)) {
            _ if missing.iter().any(|name| means_it(name)) => std::ptr::null(),
            Some((_, address)) => *address,
            None => not_supported as *const c_void,
        };
        answers.push((symbol.to_owned(), address));
        address
    };
    // SAFETY: each entry has its symbol's signature, and is a plain function.
    unsafe { table.set_resolver(resolver) }.map_err(|error| error.to_string())?;
    Ok(answers)
}

/// The current context's machine, or else the thread's.
fn this_machine() -> usize {
    Thread::with(|thread| thread.contexts.last().map_or(thread.world, |id| id >> 32))
}

/// The machine of a handle, unless it is null or one of the default streams.
fn of<T>(handle: *mut T) -> Option<usize> {
    (handle.addr() > 2).then(|| handle.addr() >> 32)
}

fn of_device(device: CUdevice) -> Option<usize> {
    Some(device as usize / world::MOST_DEVICES)
}

fn handle<T>(id: Id) -> *mut T {
    std::ptr::without_provenance_mut(id)
}

/// # Safety
///
/// `output` must be null or valid.
unsafe fn put<T>(output: *mut T, value: T) -> Result {
    if output.is_null() {
        return invalid("an output pointer is null");
    }
    // SAFETY: the caller's promise.
    unsafe { output.write(value) };
    Ok(())
}

/// Writes as much of `text` as fits in `capacity` bytes with a NUL.
///
/// # Safety
///
/// `output` must be null, or valid for that many bytes.
unsafe fn put_text(output: *mut u8, capacity: usize, text: &str) -> Result {
    if output.is_null() || capacity == 0 {
        return invalid("there is no room for the text");
    }
    let len = text.len().min(capacity - 1);
    // SAFETY: the caller's promise.
    unsafe {
        output.copy_from(text.as_ptr(), len);
        put(output.add(len), 0)
    }
}

trait Status {
    /// Runs one call on its machine: by default the current context's, or else the thread's.
    fn call(
        name: &'static str,
        machine: Option<usize>,
        body: impl Fn(&mut World, &str) -> Result,
    ) -> Self;
}

impl Status for CUresult {
    fn call(
        name: &'static str,
        machine: Option<usize>,
        body: impl Fn(&mut World, &str) -> Result,
    ) -> Self {
        let (number, began) = (machine.unwrap_or_else(this_machine), Instant::now());
        let attempt = |world: &mut World| {
            catch_unwind(AssertUnwindSafe(|| body(world, name))).unwrap_or_else(|_| {
                let message = format!("the simulator itself panicked in {name}");
                Err(world.find(FindingKind::Unsupported, CUDA_ERROR_UNKNOWN, message))
            })
        };
        let mut world = world::get(number);
        if let Some(hook) = world.hooks.get(name).cloned() {
            drop(world);
            hook();
            world = world::get(number);
        }
        let mut outcome = injected(&mut world, name).and_then(|()| attempt(&mut world));
        while world.verdict.is_none()
            && outcome.as_ref().is_err_and(|failure| failure.code == BLOCKED)
        {
            drop(world);
            thread::sleep(Duration::from_micros(200));
            world = world::get(number);
            let late = began.elapsed() > world.config.patience;
            outcome = if late { world.give_up(name) } else { attempt(&mut world) };
        }
        let status = match world.verdict.take().map_or(outcome, Err) {
            Ok(()) => CUDA_SUCCESS,
            Err(failure) => errors::explain(failure),
        };
        if let Some(log) = &mut world.log {
            log.push(Call { function: name, status: status.0 as _ });
        }
        status
    }
}

/// The two sets of codes agree on every number that the simulator returns.
impl Status for cudaError {
    fn call(
        name: &'static str,
        machine: Option<usize>,
        body: impl Fn(&mut World, &str) -> Result,
    ) -> Self {
        let status = Self(CUresult::call(name, machine, body).0);
        if status != cudaSuccess && status != cudaErrorNotReady && name != "cudaGetLastError" {
            Thread::with(|thread| thread.runtime_error = status.0 as _);
        }
        status
    }
}

fn injected(world: &mut World, name: &str) -> Result {
    let mut code = None;
    world.injections.retain_mut(|injection| {
        if injection.function.as_ref().is_some_and(|function| function != name) {
            return true;
        }
        injection.calls_left = injection.calls_left.saturating_sub(1);
        code = code.or((injection.calls_left == 0).then_some(injection.code));
        injection.calls_left > 0
    });
    code.map_or(Ok(()), |code| fail(code, "a test asked for this failure"))
}
