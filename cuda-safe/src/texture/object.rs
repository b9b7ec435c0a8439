//! Textures and surfaces: the driver's objects, each with the memory that it is over.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, ptr};

use bytemuck::{Pod, Zeroable};
use cuda_sys::driver::*;

use super::sampling::Source;
use super::{Array, RawArray, Sampling, Texel};
use crate::context::Context;
use crate::error::{Error, ErrorKind, Result, close, report};
use crate::kernel::{Arg, Lower, Lowered, Param};
use crate::memory::array::Format;
use crate::memory::resource::sealed::{Bytes, Sealed};
use crate::memory::{Memory, Region, Resource, ResourceMut, Window, access};
use crate::raw::{Ownership, adopters, driver};
use crate::track::{Access, KeepAlive, Tracked};

/// A way for kernels to read an array, or ordinary device memory, with filtering and bounds.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::texture::{Sampling, Texture};
///
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let (mut image, window) = stream.pitched::<f32>([4, 4])?;
/// let texture = Texture::pitched(&image, window, Sampling::new())?;
/// // The buffer is not borrowed. A later launch that takes `&texture` sees these values.
/// stream.fill(&mut image, 1.0)?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// It keeps that memory alive. Dropping it waits for the work on that memory.
#[doc(alias("cuTexObjectDestroy", "cudaDestroyTextureObject", "hipDestroyTextureObject"))]
pub struct Texture(ObjectHandle);

/// A way for kernels to read and write the elements of an array. Each use counts as a write.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::texture::{Shape, Surface};
///
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let mut image = stream.new_array::<f32>(Shape::new([4, 4]))?;
/// // A kernel's `cudaSurfaceObject_t` parameter takes `&mut surface`.
/// let mut surface = Surface::new(&mut image)?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// It keeps the array alive. Dropping it waits for the work on the array.
#[doc(alias("cuSurfObjectDestroy", "cudaDestroySurfaceObject", "hipDestroySurfaceObject"))]
pub struct Surface(ObjectHandle);

/// One object twice: a graph keeps the second.
struct ObjectHandle(Arc<Object>, KeepAlive);

struct Object {
    raw: u64,
    destroy: unsafe fn(u64) -> Result<()>,
    memory: Arc<dyn Tracked>,
    range: Range<usize>,
    ownership: Ownership,
    ctx: Context,
}

impl Object {
    fn access(&self, write: bool) -> Access<'_> {
        let (Range { start, end }, home) = (self.range.clone(), Some(&self.ctx));
        Access { start, end, write, home, ..self.memory.tracker().everything() }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let waited = self.access(true).wait_on_host();
        if self.ownership.may_free_after(waited) {
            // SAFETY: it is ours, and every use of it has finished.
            report(self.ctx.scope(|| unsafe { (self.destroy)(self.raw) }));
        }
    }
}

/// The context of the memory that an object is to be over.
#[track_caller]
fn home_of<'a>(bytes: Option<Access<'a>>) -> Result<(Access<'a>, &'a Context)> {
    match bytes {
        None => Err(Error::invalid("a texture or a surface cannot be over empty memory")),
        Some(bytes @ Access { home: Some(ctx), .. }) if !bytes.tracker.owner().is_borrowed() => {
            Ok((bytes, ctx))
        }
        Some(_) => Err(Error::invalid("a texture needs device memory, not pinned or managed")),
    }
}

/// Over OpenGL's cubemap, the driver makes textures that read as zero and surfaces that do nothing.
#[track_caller]
fn check_whole<T>(array: &Array<T>) -> Result<()> {
    if array.first_level().has_loose_planes() {
        return Err(Error::invalid(
            "kernels cannot use OpenGL's cubemap; copy it to or from your own",
        ));
    }
    Ok(())
}

fn over_array(raw: RawArray) -> CUDA_RESOURCE_DESC {
    let mut resource = CUDA_RESOURCE_DESC::default();
    match raw {
        RawArray::Plain(array) => {
            (resource.resType, resource.res.array.hArray) = (CU_RESOURCE_TYPE_ARRAY, array);
        }
        RawArray::Mipmapped(all) => {
            resource.resType = CU_RESOURCE_TYPE_MIPMAPPED_ARRAY;
            resource.res.mipmap.hMipmappedArray = all;
        }
    }
    resource
}

/// `what` must be a multiple of the device's `attribute`.
#[track_caller]
fn check_multiple(
    region: Region<'_>,
    what: &str,
    bytes: u64,
    attribute: CUdevice_attribute,
) -> Result<()> {
    let step = region.context().device().attribute(attribute.into())? as u64;
    if bytes.is_multiple_of(step) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a texture's {what} must be a multiple of {step} bytes, not {bytes}; \
         memory from `Stream::pitched` is aligned"
    )))
}

impl Texture {
    /// Creates a texture over an array, or over one [level](Array::level) of one.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if `sampling` has a setting that this texture cannot honour, or
    /// the array is OpenGL's cubemap. It fails with `Inaccessible` if the array's OpenGL mapping has
    /// ended.
    #[doc(alias("cuTexObjectCreate", "cudaCreateTextureObject", "hipCreateTextureObject"))]
    #[track_caller]
    pub fn new<T: Texel>(array: &Array<T>, sampling: Sampling) -> Result<Self> {
        let (raw, cubemap) = (array.as_raw(), array.shape().is_cubemap());
        check_whole(array)?;
        let source = Source::Array { mipmapped: matches!(raw, RawArray::Mipmapped(_)), cubemap };
        let mut described = sampling.describe(Format::of::<T>(), source)?;
        // The GPU reads a line at the edge of a rectangle, and would blend it with the border.
        described.addressMode[array.shape().axes()..].fill(CU_TR_ADDRESS_MODE_CLAMP);
        Self::create(array, &over_array(raw), &described)
    }

    /// Creates a texture over device memory, for `tex1Dfetch`. An index outside it reads as 0.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if the memory is empty, pinned or managed, or does not start at
    /// the device's texture alignment, which is 512 bytes on today's GPUs; a new buffer does. It also
    /// fails if `sampling` sets anything but `normalized_values` and `srgb`, or those do not suit the
    /// elements.
    #[track_caller]
    pub fn linear<M: Memory<Item: Texel>>(memory: &M, sampling: Sampling) -> Result<Self> {
        let (region, format) = (memory.view().region, Format::of::<M::Item>());
        check_multiple(region, "address", region.address(), CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)?;
        let mut resource =
            CUDA_RESOURCE_DESC { resType: CU_RESOURCE_TYPE_LINEAR, ..Default::default() };
        (resource.res.linear.format, resource.res.linear.numChannels) =
            (format.channel, format.channels);
        (resource.res.linear.devPtr, resource.res.linear.sizeInBytes) =
            (region.address(), region.bytes);
        Self::create(memory, &resource, &sampling.describe(format, Source::Linear)?)
    }

    /// Creates a texture over a rectangle of device memory, for `tex2D`.
    ///
    /// # Errors
    ///
    /// It fails with `OutOfBounds` if the window does not lie within the memory. It fails with
    /// `InvalidArgument` if the window has several planes, the memory is empty, pinned or managed,
    /// `sampling` cannot be honoured, or the start or the pitch is not aligned as those from
    /// [`Stream::pitched`](crate::Stream::pitched) are.
    #[track_caller]
    pub fn pitched<M: Memory<Item: Texel>>(
        memory: &M,
        window: Window,
        sampling: Sampling,
    ) -> Result<Self> {
        let [width, height, 0 | 1] = window.extent() else {
            return Err(Error::invalid(format!(
                "a pitched texture has only one plane, and the window's extent is {:?}",
                window.extent()
            )));
        };
        let (view, format) = (memory.view().slice(window.span())?, Format::of::<M::Item>());
        let (region, pitch) =
            (view.region, window.row_pitch().saturating_mul(size_of::<M::Item>()));
        check_multiple(region, "address", region.address(), CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)?;
        check_multiple(region, "pitch", pitch as u64, CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT)?;
        let mut resource =
            CUDA_RESOURCE_DESC { resType: CU_RESOURCE_TYPE_PITCH2D, ..Default::default() };
        (resource.res.pitch2D.format, resource.res.pitch2D.numChannels) =
            (format.channel, format.channels);
        (resource.res.pitch2D.devPtr, resource.res.pitch2D.pitchInBytes) =
            (region.address(), pitch);
        (resource.res.pitch2D.width, resource.res.pitch2D.height) = (width, height);
        Self::create(&view, &resource, &sampling.describe(format, Source::Pitched)?)
    }

    #[track_caller]
    fn create(
        memory: &impl Resource,
        resource: &CUDA_RESOURCE_DESC,
        sampling: &CUDA_TEXTURE_DESC,
    ) -> Result<Self> {
        let ((bytes, ctx), mut raw) = (home_of(access(memory, false))?, 0);
        ctx.scope(|| {
            bytes.check_protection()?;
            // SAFETY: the output and the descriptions are valid, and the memory is live.
            unsafe { driver!(cuTexObjectCreate(&mut raw, resource, sampling, ptr::null()))? };
            Self::adopt(memory, raw, Ownership::owned())
        })
    }
}

impl Surface {
    /// Creates a surface over an array, or over the first level of a mipmapped one.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if the array is OpenGL's cubemap, was made elsewhere without
    /// surface access, or is over the device's limits for surfaces. Those are lower than for textures
    /// only in one dimension, at 32,768 elements.
    #[doc(alias("cuSurfObjectCreate", "cudaCreateSurfaceObject", "hipCreateSurfaceObject"))]
    #[track_caller]
    pub fn new<T: Texel>(array: &mut Array<T>) -> Result<Self> {
        let (level, mut raw) = (array.level(0)?, 0);
        check_whole(array)?;
        // The driver would make one all the same.
        if !array.storage.takes_surfaces {
            let extent = array.shape().extent();
            return Err(Error::invalid(format!(
                "an array of {extent:?} is too large for a surface, or was not made for one"
            )));
        }
        array.context().scope(|| {
            level.access(true).check_protection()?;
            // SAFETY: the output and the description are valid, and the array is live.
            unsafe { driver!(cuSurfObjectCreate(&mut raw, &over_array(level.as_raw())))? };
            Self::adopt(&level, raw, Ownership::owned())
        })
    }
}

macro_rules! objects {
    ($($ty:ident, $bare:ident, $raw:ident, $destroy:ident, $c:literal, $takes:literal;)*) => {$(
        #[doc = concat!("The type of a kernel's `", $c, "` parameter, which takes ", $takes, ".")]
        ///
        /// As a value it is an untracked handle, like a [`DevicePtr`](crate::DevicePtr), to put in a
        /// struct or a buffer. Name its owner with [`Launch::reads`](crate::Launch::reads) or
        /// [`writes`](crate::Launch::writes).
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $bare($raw);

        impl $bare {
            /// Wraps any handle.
            pub const fn from_raw(raw: $raw) -> Self {
                Self(raw)
            }

            /// Returns the handle, for the driver and the runtime alike.
            pub const fn as_raw(self) -> $raw {
                self.0
            }
        }

        // SAFETY: it is one integer.
        unsafe impl Zeroable for $bare {}
        // SAFETY: it is one integer, and no safe code follows it.
        unsafe impl Pod for $bare {}
        // SAFETY: it is the integer that the C type is.
        unsafe impl Param for $bare {}

        impl $ty {
            /// Returns the value that a kernel gets, to store in a struct or a buffer.
            pub fn object(&self) -> $bare {
                $bare(self.as_raw())
            }

            /// Returns the context that it belongs to.
            pub fn context(&self) -> &Context {
                &self.0.0.ctx
            }

            /// Returns the handle, which is valid while this lives.
            pub fn as_raw(&self) -> $raw {
                self.0.0.raw
            }

            /// Waits for the work on its memory, and gives up ownership. The handle does not keep that
            /// memory alive.
            ///
            /// # Errors
            ///
            /// It fails with `InUse` while a graph uses it. The graph then destroys it.
            #[track_caller]
            pub fn into_raw(self) -> Result<$raw> {
                drop(self.0.1);
                let Some(alone) = Arc::into_inner(self.0.0) else {
                    return Err(Error::refused(ErrorKind::InUse, "a graph still uses it, and will destroy it"));
                };
                let raw = alone.raw;
                alone.ownership.disown();
                close(alone).map(|()| raw)
            }

            adopters! {
                /// `raw` must be live, and reach nothing outside `memory`.
                (memory: &impl Resource, raw: $raw)
            }

            #[track_caller]
            fn adopt(memory: &impl Resource, raw: $raw, ownership: Ownership) -> Result<Self> {
                let (bytes, ctx) = home_of(access(memory, false))?;
                let object = Arc::new(Object {
                    raw,
                    // SAFETY: it is called once, on the handle.
                    destroy: |raw| unsafe { driver!($destroy(raw)) },
                    memory: bytes.tracker.owner(),
                    range: bytes.range(),
                    ownership,
                    ctx: ctx.clone(),
                });
                Ok(Self(ObjectHandle(Arc::clone(&object), object)))
            }
        }

        impl Resource for $ty {}

        impl Sealed for $ty {
            #[inline]
            fn bytes(&self, write: bool) -> Bytes<'_> {
                Bytes(Some(Access { through: Some(&self.0.1), ..self.0.0.access(write) }))
            }
        }

        impl fmt::Debug for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($ty)).field(&self.as_raw()).finish()
            }
        }
    )*};
}

objects! {
    Texture, TextureObject, CUtexObject, cuTexObjectDestroy, "cudaTextureObject_t", "a `&`[`Texture`]";
    Surface, SurfaceObject, CUsurfObject, cuSurfObjectDestroy, "cudaSurfaceObject_t", "a `&mut` [`Surface`]";
}

impl ResourceMut for Surface {}

macro_rules! arguments {
    ($($ty:ty as $param:ty, write: $write:expr;)*) => {$(
        impl Arg<$param> for $ty {}

        impl Lower<$param> for $ty {
            #[inline]
            fn lower(&mut self) -> Lowered<'_, $param> {
                Lowered { value: self.object(), access: access(&**self, $write) }
            }
        }
    )*};
}

arguments! {
    &Texture as TextureObject, write: false;
    &mut Surface as SurfaceObject, write: true;
}
