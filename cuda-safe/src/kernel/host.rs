//! Calls to the `extern "C"` host functions of linked `.cu` files, which launch kernels themselves.
//!
//! Each call is [foreign](crate::Stream::foreign) work whose memory is the function's arguments.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use cuda_sys::driver::CUstream;
use cuda_sys::runtime::{cudaError_t, cudaGetLastError};
use smallvec::SmallVec;

use super::args::RawArg;
use super::linked::LinkedVariables;
use crate::error::{Error, ErrorKind, Result, check_status};
use crate::stream::Stream;
use crate::track::Variables;

/// Generated C++ that calls one host function. It takes the stream, a pointer to each of the
/// other arguments, and room for the result.
type Thunk = unsafe extern "C" fn(CUstream, *const *mut c_void, *mut c_void);

/// C++ that runs a [`Thunk`] with the three arguments after it. It returns the status of the first
/// launch that failed meanwhile, and stores the text of an exception if the function threw one.
type Guard = unsafe extern "C" fn(
    Thunk,
    CUstream,
    *const *mut c_void,
    *mut c_void,
    *mut *const c_char,
) -> cudaError_t;

/// One host function, as generated code describes it.
#[derive(Clone, Copy, Debug)]
pub struct HostFunction {
    /// Its name in C.
    pub name: &'static str,
    /// Calls it.
    pub thunk: Thunk,
    /// Runs the thunk.
    pub guard: Guard,
    /// Without a stream parameter, the function is taken to use the default stream.
    pub takes_stream: bool,
    /// The variables of every file whose kernels it can launch. It may write any of them.
    pub variables: &'static [&'static LinkedVariables],
}

impl HostFunction {
    /// Calls the host function, and orders the work that it queues as work on `stream`. This is the
    /// body of every wrapper in a generated `host` module.
    ///
    /// # Errors
    ///
    /// It fails if a launch inside the function fails, with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the function throws a C++ exception,
    /// and with [`Capture`](crate::ErrorKind::Capture) if a function that takes no stream is called in
    /// a capture.
    ///
    /// # Safety
    ///
    /// `args` and `R` must match the thunk, and the function must keep the contract of
    /// [`Kernel::launch`](crate::Kernel::launch) for all the work that it queues.
    #[track_caller]
    pub unsafe fn call<R, const N: usize>(
        &self,
        stream: &Stream,
        args: [RawArg<'_>; N],
    ) -> Result<R> {
        let mut result = MaybeUninit::<R>::uninit();
        let (values, out) = (args.map(|arg| arg.value), result.as_mut_ptr().cast());
        // SAFETY: the caller's promise. A call that succeeds has stored the result.
        unsafe {
            if self.takes_stream {
                self.call_on(stream, &args, &values, out)?;
            } else {
                self.call_on_default_stream(stream, &args, &values, out)?;
            }
            Ok(result.assume_init())
        }
    }

    /// Makes the default stream wait for `stream` before the call, and the reverse after it, so
    /// that the work takes its place on `stream` like any other.
    #[track_caller]
    unsafe fn call_on_default_stream(
        &self,
        stream: &Stream,
        args: &[RawArg<'_>],
        values: &[*mut c_void],
        out: *mut c_void,
    ) -> Result<()> {
        let default = stream.context().default_stream();
        if stream.is_capturing() || default.is_capturing() {
            let text = format!(
                "`{}` takes no stream, so its work cannot be captured: give it a `cudaStream_t` \
                 parameter, or call the launchers of its kernels",
                self.name
            );
            return Err(Error::refused(ErrorKind::Capture, text));
        }
        let event = stream.context().new_event()?;
        stream.record(&event)?;
        default.wait(&event)?;
        // SAFETY: the promise of `call`.
        let outcome = unsafe { self.call_on(&default, args, values, out) };
        // A function that fails may have queued part of its work.
        let joined = default.record(&event).and(stream.wait(&event));
        outcome.and(joined)
    }

    #[track_caller]
    unsafe fn call_on(
        &self,
        stream: &Stream,
        args: &[RawArg<'_>],
        values: &[*mut c_void],
        out: *mut c_void,
    ) -> Result<()> {
        let variables = self.variables.iter().map(|all| Variables::of(stream.context(), all.key()));
        let variables = variables.collect::<Result<SmallVec<[_; 2]>>>()?;
        let mut accesses: SmallVec<[_; 8]> = args.iter().filter_map(|arg| arg.access).collect();
        accesses.extend(variables.iter().map(|all| all.access(true)));
        let (mut statuses, mut thrown) = ([cudaError_t(0); 2], ptr::null());
        stream.submit_foreign(&accesses, &mut |raw| {
            // SAFETY: the promise of `call`. An error that earlier code has left on this thread is
            // cleared, or the function would take it for its own.
            statuses = unsafe {
                _ = cudaGetLastError();
                let launches = (self.guard)(self.thunk, raw, values.as_ptr(), out, &mut thrown);
                [launches, cudaGetLastError()]
            };
            Ok(())
        })?;
        for status in statuses {
            check_status(status, self.name)?;
        }
        if thrown.is_null() {
            return Ok(());
        }
        // SAFETY: the guard keeps the text until this thread's next call.
        let text = unsafe { CStr::from_ptr(thrown) }.to_string_lossy();
        Err(Error::invalid(format!("`{}` threw a C++ exception: {text}", self.name)))
    }
}
