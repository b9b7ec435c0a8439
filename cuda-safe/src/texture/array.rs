//! Typed arrays.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, ptr};

use cuda_sys::driver::*;

use super::{RawArray, Shape, Texel};
use crate::context::Context;
use crate::copy::end;
use crate::copy::sealed::{Reading, Writing};
use crate::error::{Error, ErrorKind, Result, close, report};
use crate::memory::array::{Format, Level, Storage};
use crate::memory::resource::sealed::{Bytes, Sealed};
use crate::memory::{Resource, ResourceMut, Window};
use crate::raw::{Ownership, adopters, driver};
use crate::stream::Stream;
use crate::track::{Access, Capture, Tracked, share};

/// Device memory in a layout of the GPU's own, which kernels reach through a
/// [`Texture`](super::Texture) or a [`Surface`](super::Surface).
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::texture::Shape;
///
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let mut array = stream.new_array::<f32>(Shape::new([2, 2]))?;
/// stream.copy(&[1.0_f32, 2.0, 3.0, 4.0], &mut array)?;
/// assert_eq!(stream.download(&array)?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// [`Stream::copy`], [`download`](Stream::download) and [`copy_window`](Stream::copy_window) treat it
/// as its elements in order, row by row. For a mipmapped array those are the first level's. Dropping
/// the last handle to it waits for its last use, and may wait for the device.
#[doc(alias("cuArrayDestroy", "cudaFreeArray", "hipFreeArray", "cudaFreeMipmappedArray"))]
#[doc(alias = "cuMipmappedArrayDestroy")]
pub struct Array<T> {
    pub(super) storage: Arc<Storage>,
    /// Present if it stands for only this one.
    level: Option<usize>,
    element: PhantomData<T>,
}

impl Stream {
    /// Allocates an array, and queues clearing it.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if the shape is empty, is over the device's limits, has layers
    /// and three dimensions, or has more levels than its size allows. It fails with `OutOfMemory` if
    /// the device has no room.
    #[doc(alias(
        "cuArray3DCreate",
        "cuMipmappedArrayCreate",
        "cudaMallocArray",
        "cudaMalloc3DArray"
    ))]
    #[doc(alias("cudaMallocMipmappedArray", "hipMallocArray", "hipMalloc3DArray"))]
    #[doc(alias = "hipMallocMipmappedArray")]
    #[track_caller]
    pub fn new_array<T: Texel>(&self, shape: Shape) -> Result<Array<T>> {
        let (ctx, wanted) = (self.context(), shape.describe::<T>()?);
        // In a capture it can be read before any replay.
        let recorder = self.recorder();
        let live =
            recorder.as_ref().map_or(Ok(self), |recorder| Capture::of(recorder).live_stream())?;
        ctx.scope(|| {
            let raw = allocate(ctx, shape, wanted, size_of::<T>())?;
            // SAFETY: after a failure nothing else has the handle.
            let array = Array::<T>::wrap(ctx, raw, Ownership::owned())
                .inspect_err(|_| report(unsafe { raw.destroy() }))?;
            let level = |index: usize| Level { storage: &array.storage, index };
            live.clear_levels(array.levels().map(level), size_of::<T>())?;
            array.storage.tracker().mark_initialised();
            Ok(array)
        })
    }
}

/// Surfaces and gathering have lower limits on the size, so each is asked for only if it fits.
fn allocate(
    ctx: &Context,
    shape: Shape,
    wanted: CUDA_ARRAY3D_DESCRIPTOR,
    element: usize,
) -> Result<RawArray> {
    let bytes = shape.extent().iter().product::<usize>() * element;
    let attempt = |abilities: u32| {
        let wanted = CUDA_ARRAY3D_DESCRIPTOR { Flags: wanted.Flags | abilities, ..wanted };
        let (mut plain, mut mipmapped) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the outputs and the description are valid.
        ctx.with_room(bytes, || unsafe {
            match shape.level_count() {
                Some(levels) => {
                    driver!(cuMipmappedArrayCreate(&mut mipmapped, &wanted, levels as u32))
                }
                None => driver!(cuArray3DCreate(&mut plain, &wanted)),
            }
        })?;
        Ok(if plain.is_null() { RawArray::Mipmapped(mipmapped) } else { RawArray::Plain(plain) })
    };
    let too_large = |error: &Error| error.kind() == ErrorKind::InvalidArgument;
    let both = CUDA_ARRAY3D_SURFACE_LDST | CUDA_ARRAY3D_TEXTURE_GATHER;
    for abilities in
        shape.is_rectangle().then_some(both).into_iter().chain([CUDA_ARRAY3D_SURFACE_LDST])
    {
        match attempt(abilities) {
            Err(error) if too_large(&error) => {}
            outcome => return outcome,
        }
    }
    attempt(0).map_err(|error| match too_large(&error) {
        true => error.with_note(format!("{:?} is over this device's limits", shape.extent())),
        false => error,
    })
}

impl<T: Texel> Array<T> {
    /// `raw` must be live, and the context current. After an error `raw` is still the caller's.
    pub(crate) fn wrap(ctx: &Context, raw: RawArray, ownership: Ownership) -> Result<Self> {
        Storage::adopt(ctx, raw, Format::of::<T>(), ownership).map(Self::from_storage)
    }

    /// As [`wrap`](Self::wrap), for one that is usable only while that is permitted.
    #[cfg(feature = "opengl")]
    pub(crate) fn lent(
        ctx: &Context,
        raw: RawArray,
        absence: &'static str,
        face: impl Fn(usize, usize) -> Result<CUarray>,
    ) -> Result<Self> {
        let storage = Storage::adopt(ctx, raw, Format::of::<T>(), Ownership::borrowed(()))?;
        storage.lent(absence, face).map(Self::from_storage)
    }

    fn from_storage(storage: Storage) -> Self {
        Self { storage: share(storage), level: None, element: PhantomData }
    }

    /// Waits for all work on the array, and gives up ownership.
    ///
    /// # Errors
    ///
    /// It fails with `InUse` for a level, for an array that was imported or borrowed, and while a
    /// level, a texture, a surface or a graph uses the array.
    #[track_caller]
    pub fn into_raw(self) -> Result<RawArray> {
        let alone = Arc::into_inner(self.storage).filter(|_| self.level.is_none());
        let Some(alone) = alone.filter(|alone| alone.ownership.is_owned()) else {
            return Err(Error::refused(
                ErrorKind::InUse,
                "the array is imported, borrowed or a level, or a level, texture, surface or graph \
                 still uses it",
            ));
        };
        let raw = alone.raw;
        alone.ownership.disown();
        close(alone).map(|()| raw)
    }

    adopters! {
        /// `raw` must be a live array of the stream's context, initialised once the work that is now
        /// queued on `stream` has run. You must order any other use of it.
        (stream: &Stream, raw: RawArray)
    }

    #[track_caller]
    fn adopt(stream: &Stream, raw: RawArray, ownership: Ownership) -> Result<Self> {
        stream.check_live("adopting an array")?;
        stream.context().scope(|| {
            let array = Self::wrap(stream.context(), raw, ownership)?;
            stream
                .take_over(&array.access(true))
                .inspect_err(|_| array.storage.ownership.disown())?;
            Ok(array)
        })
    }
}

impl<T> Array<T> {
    /// Returns its kind and size.
    #[doc(alias("cuArray3DGetDescriptor", "cudaArrayGetInfo", "hipArrayGetInfo"))]
    pub fn shape(&self) -> Shape {
        self.level.map_or(self.storage.shape, |level| self.storage.shape.of_level(level))
    }

    /// Returns a window on its whole [extent](Shape::extent), to take a [part](Window::part) of for a
    /// copy.
    pub fn window(&self) -> Window {
        Window::dense(self.shape().extent())
    }

    /// Returns the number of mipmap levels, which is 1 if it is not mipmapped.
    pub fn level_count(&self) -> usize {
        self.levels().len()
    }

    /// Returns a handle to one mipmap level, which shares the array's memory and keeps it alive. Levels
    /// can be written on different streams at once.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless `level` is below [`level_count`](Self::level_count).
    #[doc(alias(
        "cuMipmappedArrayGetLevel",
        "cudaGetMipmappedArrayLevel",
        "hipGetMipmappedArrayLevel"
    ))]
    #[track_caller]
    pub fn level(&self, level: usize) -> Result<Self> {
        let count = self.level_count();
        let Some(index) = self.levels().nth(level) else {
            return Err(Error::invalid(format!(
                "the array has {count} levels, and so no level {level}"
            )));
        };
        Ok(Self { storage: Arc::clone(&self.storage), level: Some(index), element: PhantomData })
    }

    /// Returns the context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.storage.ctx
    }

    /// Returns the handle, which is valid while this lives.
    pub fn as_raw(&self) -> RawArray {
        self.level.map_or(self.storage.raw, |_| RawArray::Plain(self.first_level().as_raw()))
    }

    fn levels(&self) -> Range<usize> {
        self.level.map_or(0..self.storage.levels.len(), |level| level..level + 1)
    }

    pub(crate) fn first_level(&self) -> Level<'_> {
        Level { storage: &self.storage, index: self.levels().start }
    }

    pub(crate) fn access(&self, write: bool) -> Access<'_> {
        self.storage.access(self.levels(), write)
    }
}

impl<T> Resource for Array<T> {}

impl<T> ResourceMut for Array<T> {}

impl<T> Sealed for Array<T> {
    fn bytes(&self, write: bool) -> Bytes<'_> {
        Bytes(Some(self.access(write)))
    }
}

impl<T> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array").field("raw", &self.as_raw()).field("shape", &self.shape()).finish()
    }
}

end!([] Array<T>, |a| Reading::Array(a.first_level()), Writing::Array(a.first_level()));
