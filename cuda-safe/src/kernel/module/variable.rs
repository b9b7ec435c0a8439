//! A module's variables.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;
use cuda_sys::driver::CUdeviceptr;

use crate::context::Context;
use crate::copy::Source;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::Module;
use crate::memory::{DevicePtr, Memory, Region, checked_range};
use crate::raw::driver;
use crate::stream::{Stream, as_transfer};
use crate::track::Variables;

/// A `__device__`, `__constant__` or `__managed__` variable, as an array of `T`. A scalar has one
/// element.
///
/// Reads and writes of it are ordered against the kernels of its module, on every stream of its
/// context. A linked `__managed__` variable is shared by all contexts, and the host can use its
/// [address](Self::device_ptr) in `unsafe` code.
///
/// It comes from [`Module::variable`], or for a linked file from the generated function of the same
/// name.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Module};
///
/// // The PTX for `__device__ unsigned limits[2];`.
/// let ptx = "
///     .version 8.0
///     .target sm_75
///     .address_size 64
///     .visible .global .align 4 .b8 limits[8];";
/// let ctx = Context::primary(0)?;
/// let limits = Module::from_ptx(&ctx, ptx)?.variable::<u32>("limits")?;
///
/// let stream = ctx.new_stream()?;
/// stream.write_variable(&[3, 4], &limits)?;
/// assert_eq!(stream.read_variable(&limits)?, [3, 4]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias("cudaGetSymbolAddress", "hipGetSymbolAddress"))]
#[derive(Clone, Debug)]
pub struct Variable<T> {
    address: CUdeviceptr,
    len: usize,
    /// Names its module in the context's ordering of variables.
    key: usize,
    module: Option<Module>,
    ctx: Context,
    element: PhantomData<T>,
}

impl Module {
    /// Looks a variable up by its symbol. The variable keeps the module loaded.
    ///
    /// # Errors
    ///
    /// It fails if the module has no such symbol, and with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the variable's size is not a multiple
    /// of `T`'s.
    #[doc(alias("cuModuleGetGlobal", "hipModuleGetGlobal"))]
    #[track_caller]
    pub fn variable<T: Pod>(&self, name: &str) -> Result<Variable<T>> {
        self.context().scope(|| {
            let symbol = CString::new(name)
                .map_err(|_| Error::invalid(format!("the name {name:?} contains a NUL")))?;
            let (mut address, mut bytes) = (0, 0);
            // SAFETY: the module is live, the name terminated and the outputs valid.
            unsafe {
                driver!(cuModuleGetGlobal(&mut address, &mut bytes, self.as_raw(), symbol.as_ptr()))
            }
            .map_err(|error| error.with_note(format!("looking for the variable `{name}`")))?;
            let size = size_of::<T>();
            if bytes.checked_rem(size) != Some(0) {
                return Err(Error::invalid(format!(
                    "the {bytes} bytes of `{name}` do not divide into elements of {size} bytes"
                )));
            }
            Ok(Variable {
                module: Some(self.clone()),
                ..Variable::new(self.context(), address, bytes / size, self.key())
            })
        })
    }
}

impl<T: Pod> Variable<T> {
    pub(crate) fn new(ctx: &Context, address: CUdeviceptr, len: usize, key: usize) -> Self {
        Self { address, len, key, module: None, ctx: ctx.clone(), element: PhantomData }
    }

    /// Returns the number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns the variable's address, as kernels see it.
    pub fn device_ptr(&self) -> DevicePtr<T> {
        DevicePtr::from_raw(self.address)
    }

    /// Returns a part of the variable, to read or write only those elements. It makes no CUDA call.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the range is not within the
    /// variable.
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = checked_range(&range, self.len)?;
        let address = self.address + (range.start * size_of::<T>()) as u64;
        Ok(Self { address, len: range.len(), ..self.clone() })
    }

    /// The same variable, with elements of the same size.
    #[cfg(feature = "offload")]
    pub(crate) fn retyped<U: Pod>(&self) -> Variable<U> {
        const { assert!(size_of::<T>() == size_of::<U>()) };
        Variable {
            module: self.module.clone(),
            ..Variable::new(&self.ctx, self.address, self.len, self.key)
        }
    }

    /// Copies between the variable and a buffer of its size that nothing else can reach.
    #[track_caller]
    pub(crate) fn exchange(&self, stream: &Stream, buffer: Region<'_>, write: bool) -> Result<()> {
        if *stream.context() != self.ctx {
            return Err(Error::refused(
                ErrorKind::WrongContext,
                "the variable belongs to another context than the stream; look it up in the \
                 stream's context",
            ));
        }
        if buffer.bytes == 0 {
            return Ok(());
        }
        let (to, from) =
            if write { (self.address, buffer.address()) } else { (buffer.address(), self.address) };
        let variables = Variables::of(&self.ctx, self.key)?;
        let accesses = [
            buffer.access(!write),
            self.module.as_ref().map(Module::access),
            Some(variables.access(write)),
        ];
        // SAFETY: both ends have that size, and are ordered and kept alive until it has run.
        stream.submit(accesses, &[], |raw| unsafe {
            driver!(cuMemcpyDtoDAsync(to, from, buffer.bytes, raw))
        })
    }
}

impl Stream {
    /// Queues setting a variable, or a [slice](Variable::slice) of one, after the kernels of its module
    /// that are already queued. It [copies](Self::copy) `src` to a temporary buffer first.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `src` and the variable
    /// differ in length, and with [`WrongContext`](crate::ErrorKind::WrongContext) if the variable
    /// belongs to another context than the stream.
    #[doc(alias("cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync", "hipMemcpyToSymbol"))]
    #[track_caller]
    pub fn write_variable<S: Source + ?Sized>(
        &self,
        src: &S,
        variable: &Variable<S::Item>,
    ) -> Result<()> {
        // SAFETY: it is read only if the copy has covered all of it.
        let mut buffer = unsafe { self.uninit(variable.len)? };
        self.copy(src, &mut buffer)?;
        variable.exchange(self, buffer.view().region, true)
    }

    /// Waits for this stream's earlier work and for the kernels that may write a variable, and returns
    /// the variable's contents. For an empty slice it returns at once.
    ///
    /// # Errors
    ///
    /// It fails with [`WrongContext`](crate::ErrorKind::WrongContext) if the variable belongs to
    /// another context than the stream, and with [`Capture`](crate::ErrorKind::Capture) if the stream
    /// is capturing.
    #[doc(alias("cudaMemcpyFromSymbol", "cudaMemcpyFromSymbolAsync", "hipMemcpyFromSymbol"))]
    #[track_caller]
    pub fn read_variable<T: Pod>(&self, variable: &Variable<T>) -> Result<Vec<T>> {
        self.check_live("reading a variable")?;
        // SAFETY: it is read only if the exchange has covered all of it.
        let buffer = unsafe { self.uninit(variable.len)? };
        let caller = std::panic::Location::caller();
        as_transfer(|| variable.exchange(self, buffer.view().region, false))
            .map_err(|error| error.at(caller))?;
        self.download(&buffer)
    }
}
