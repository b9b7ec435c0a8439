//! Using OpenGL's buffers and images from CUDA, with no copy.
//!
//! Register each once, and map it for each piece of work. CUDA's work then follows the OpenGL calls
//! before the mapping, and the OpenGL calls after it follow that work. The host waits for neither.
//!
//! ```no_run
//! # fn frame(ctx: &cuda_safe::Context, name: u32) -> cuda_safe::Result<()> {
//! // SAFETY: the buffer's OpenGL context is current, and the buffer outlives `vertices`.
//! let mut vertices = unsafe { ctx.register_gl_buffer::<[f32; 4]>(name)? };
//! let stream = ctx.new_stream()?;
//! vertices.map(&stream, |buffer| stream.fill(buffer, [0.0, 0.0, 0.0, 1.0]))?;
//! # Ok(())
//! # }
//! ```
//!
//! What a mapping lends is valid only inside its closure. A texture, a surface or a graph that was
//! made from it there gives an error if it is used afterwards.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::{fmt, ptr};

use bytemuck::Pod;
use cuda_sys::driver::*;
use cuda_sys::opengl::{
    CU_GL_DEVICE_LIST_ALL, cuGLGetDevices, cuGraphicsGLRegisterBuffer, cuGraphicsGLRegisterImage,
};

use crate::check;
use crate::context::{Context, Fence};
use crate::device::Device;
use crate::error::{Code, Error, ErrorKind, Result, report};
use crate::memory::{Allocation, Buffer, Kind, Resource, access};
use crate::raw::{Ownership, adopters, driver};
use crate::stream::Stream;
use crate::texture::{Array, RawArray, Texel};
use crate::track::{Access, Protection, Protections};

const ABSENCE: &str = "the memory is OpenGL's, and the mapping that lent it has ended";

/// An OpenGL buffer object that CUDA can [map](Self::map), as the [module's example](crate::opengl)
/// shows. It stays on its thread, as the OpenGL context does. Dropping it waits for the work of its
/// last mapping.
#[doc(alias = "cuGraphicsUnregisterResource")]
#[derive(Debug)]
pub struct GlBuffer<T>(Registration, PhantomData<T>);

/// An OpenGL texture or renderbuffer that CUDA can [map](Self::map). It stays on its thread, as the
/// OpenGL context does. Dropping it waits for the work of its last mapping.
///
/// ```no_run
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::opengl::Target;
///
/// # let (ctx, name) = (cuda_safe::Context::primary(0)?, 1);
/// // SAFETY: the texture's OpenGL context is current, and the texture outlives `image`.
/// let mut image = unsafe { ctx.register_gl_image::<[u8; 4]>(name, Target::Texture2d)? };
/// let stream = ctx.new_stream()?;
/// let pixels = image.map(&stream, |array| stream.download(&*array))?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias = "cuGraphicsUnregisterResource")]
#[derive(Debug)]
pub struct GlImage<T>(Registration, PhantomData<T>);

/// The kind of a [`GlImage`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    /// `GL_TEXTURE_2D`
    Texture2d = 0x0de1,
    /// `GL_TEXTURE_RECTANGLE`
    Rectangle = 0x84f5,
    /// `GL_TEXTURE_CUBE_MAP`
    Cubemap = 0x8513,
    /// `GL_TEXTURE_3D`
    Texture3d = 0x806f,
    /// `GL_TEXTURE_2D_ARRAY`
    Texture2dArray = 0x8c1a,
    /// `GL_RENDERBUFFER`, with one sample
    Renderbuffer = 0x8d41,
}

struct Registration {
    raw: CUgraphicsResource,
    /// Follows the last unmapping.
    last: Option<Fence>,
    ownership: Ownership,
    ctx: Context,
}

fn with_hint(error: Error) -> Error {
    error.with_note("an OpenGL context on an NVIDIA GPU must be current, and own the object".into())
}

/// Returns the devices that this thread's OpenGL context runs on.
///
/// # Errors
///
/// It fails with the driver's error unless an OpenGL context on an NVIDIA GPU is current.
#[doc(alias("cuGLGetDevices", "cudaGLGetDevices", "hipGLGetDevices"))]
#[track_caller]
pub fn current_devices() -> Result<Vec<Device>> {
    let mut all = Device::all()?;
    let (mut count, mut found) = (0, vec![0; all.len()]);
    let (list, room) = (found.as_mut_ptr(), all.len() as u32);
    // SAFETY: both outputs are valid, and the list has that much room.
    unsafe { check!(cuGLGetDevices(&mut count, list, room, CU_GL_DEVICE_LIST_ALL)) }
        .map_err(with_hint)?;
    found.truncate(count as usize);
    all.retain(|device| found.contains(&device.as_raw()));
    Ok(all)
}

impl Context {
    /// Registers the buffer object `name`, to be mapped as elements of `T`. It is slow, so do it once.
    ///
    /// # Errors
    ///
    /// It fails with the driver's error unless an OpenGL context on an NVIDIA GPU is current, and has a
    /// buffer object of that name.
    ///
    /// # Safety
    ///
    /// Its OpenGL context must be current whenever the result is mapped or dropped. Until then the
    /// object must not be deleted or given new storage, and while it is mapped OpenGL must not use it.
    /// Whatever is read here must have been written.
    #[doc(alias(
        "cuGraphicsGLRegisterBuffer",
        "cudaGraphicsGLRegisterBuffer",
        "hipGraphicsGLRegisterBuffer"
    ))]
    #[track_caller]
    pub unsafe fn register_gl_buffer<T: Pod>(&self, name: u32) -> Result<GlBuffer<T>> {
        let mut raw = ptr::null_mut();
        // SAFETY: the output is valid, and the caller vouches for the object.
        let register = || unsafe { check!(cuGraphicsGLRegisterBuffer(&mut raw, name, 0)) };
        self.scope(register).map_err(with_hint)?;
        GlBuffer::adopt(self, raw, Ownership::owned())
    }

    /// Registers the texture or renderbuffer `name`, whose format must match `T`: `GL_RGBA8` is
    /// `[u8; 4]`, and `GL_R32F` is `f32`. It is slow, so do it once.
    ///
    /// # Errors
    ///
    /// It fails as [`register_gl_buffer`](Self::register_gl_buffer) does, and if the object is not of
    /// the kind `target` or has a format that CUDA cannot use. `T` is checked only when the image is
    /// mapped.
    ///
    /// # Safety
    ///
    /// As for [`register_gl_buffer`](Self::register_gl_buffer).
    #[doc(alias(
        "cuGraphicsGLRegisterImage",
        "cudaGraphicsGLRegisterImage",
        "hipGraphicsGLRegisterImage"
    ))]
    #[track_caller]
    pub unsafe fn register_gl_image<T: Texel>(
        &self,
        name: u32,
        target: Target,
    ) -> Result<GlImage<T>> {
        let (mut raw, flags) = (ptr::null_mut(), CU_GRAPHICS_REGISTER_FLAGS_SURFACE_LDST.0 as _);
        // SAFETY: the output is valid, and the caller vouches for the object.
        let register =
            || unsafe { check!(cuGraphicsGLRegisterImage(&mut raw, name, target as u32, flags)) };
        self.scope(register).map_err(with_hint)?;
        GlImage::adopt(self, raw, Ownership::owned())
    }
}

impl<T: Pod> GlBuffer<T> {
    /// Maps the object, and lends `f` its whole elements for use on any stream. However `f` ends, the
    /// unmapping is then queued on `stream`, after every use. The host waits for neither step. To map
    /// several objects, nest the calls.
    ///
    /// # Errors
    ///
    /// It returns `f`'s error, if there is one. It fails with `WrongContext` if the object was
    /// registered in another context than the stream's, and with `Capture` during a capture.
    #[doc(alias("cuGraphicsMapResources", "cudaGraphicsMapResources", "hipGraphicsMapResources"))]
    #[doc(alias("cudaGraphicsResourceGetMappedPointer", "cudaGraphicsUnmapResources"))]
    #[doc(alias("cuGraphicsUnmapResources", "cuGraphicsResourceGetMappedPointer"))]
    #[track_caller]
    pub fn map<R>(
        &mut self,
        stream: &Stream,
        f: impl FnOnce(&mut Buffer<T>) -> Result<R>,
    ) -> Result<R> {
        self.0.lend(stream, f, |ctx, raw| {
            let (mut address, mut bytes) = (0, 0);
            // SAFETY: both outputs are valid, and the resource is mapped.
            unsafe { driver!(cuGraphicsResourceGetMappedPointer(&mut address, &mut bytes, raw))? };
            let len = bytes.checked_div(size_of::<T>()).unwrap_or(0);
            let memory =
                Allocation::foreign::<T>(ctx, address, len, Kind::Lent, Ownership::borrowed(()))?;
            Ok(Buffer::wrap(memory.protected(Protections::new(ABSENCE)), len))
        })
    }
}

impl<T: Texel> GlImage<T> {
    /// Maps the image with all its levels, and lends it to `f` as [`GlBuffer::map`] does.
    ///
    /// # Errors
    ///
    /// It fails as [`GlBuffer::map`] does, and with `InvalidArgument` if the image's format is not `T`.
    #[doc(alias("cudaGraphicsSubResourceGetMappedArray", "hipGraphicsSubResourceGetMappedArray"))]
    #[doc(alias = "cudaGraphicsResourceGetMappedMipmappedArray")]
    #[doc(alias = "cuGraphicsSubResourceGetMappedArray")]
    #[doc(alias = "cuGraphicsResourceGetMappedMipmappedArray")]
    #[track_caller]
    pub fn map<R>(
        &mut self,
        stream: &Stream,
        f: impl FnOnce(&mut Array<T>) -> Result<R>,
    ) -> Result<R> {
        self.0.lend(stream, f, |ctx, raw| {
            let part = |face: usize, level: usize| {
                let (mut part, face, level) = (ptr::null_mut(), face as u32, level as u32);
                // SAFETY: the output is valid, and the resource is mapped.
                unsafe { driver!(cuGraphicsSubResourceGetMappedArray(&mut part, raw, face, level)) }
                    .map(|()| part)
            };
            let (mut all, plain) = (ptr::null_mut(), Code::Driver(CUDA_ERROR_NOT_MAPPED_AS_ARRAY));
            // SAFETY: the output is valid, and the resource is mapped.
            let found =
                unsafe { driver!(cuGraphicsResourceGetMappedMipmappedArray(&mut all, raw)) };
            let found = match found {
                Err(error) if error.code() == Some(plain) => RawArray::Plain(part(0, 0)?),
                outcome => outcome.map(|()| RawArray::Mipmapped(all))?,
            };
            let array = Array::lent(ctx, found, ABSENCE, part)?;
            if array.level_count() > 1 { Ok(array) } else { array.level(0) }
        })
    }
}

impl Registration {
    #[track_caller]
    fn lend<M: Resource, R>(
        &mut self,
        stream: &Stream,
        f: impl FnOnce(&mut M) -> Result<R>,
        wrap: impl FnOnce(&Context, CUgraphicsResource) -> Result<M>,
    ) -> Result<R> {
        stream.check_live("mapping an OpenGL object")?;
        let (ctx, caller) = (stream.context(), Location::caller());
        if *ctx != self.ctx {
            return Err(Error::refused(
                ErrorKind::WrongContext,
                "the object was registered in another context than the stream's",
            ));
        }
        ctx.scope(|| {
            self.last.iter().try_for_each(|last| stream.wait_fence(last))?;
            // SAFETY: both handles are live, and `&mut self` shows that it is not mapped.
            stream.submit_untracked(|raw| unsafe {
                driver!(cuGraphicsMapResources(1, &mut self.raw, raw))
            })
        })?;

        // Kept apart from the memory, which `f` may swap for another.
        let mut lent = None;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let mut memory = ctx.scope(|| wrap(ctx, self.raw)).map_err(|error| error.at(caller))?;
            if let Some(bytes) = access(&memory, true) {
                stream.take_over(&bytes).map_err(|error| error.at(caller))?;
                bytes.protect(Protection::ReadWrite);
                lent = Some((bytes.tracker.owner(), bytes.end));
            }
            f(&mut memory)
        }));
        let bytes =
            lent.as_ref().map(|(owner, end)| Access { end: *end, ..owner.tracker().everything() });
        let ended = ctx.scope(|| self.take_back(stream, bytes));
        match outcome {
            Ok(Ok(result)) => ended.map(|()| result),
            failed => {
                report(ended);
                failed.unwrap_or_else(|panic| resume_unwind(panic))
            }
        }
    }

    /// If the uses cannot be followed, the object stays mapped and registered for good.
    fn take_back(&mut self, stream: &Stream, bytes: Option<Access<'_>>) -> Result<()> {
        let mut unmap = || {
            if let Some(bytes) = bytes {
                bytes.protect(Protection::NoAccess);
                stream.take_over(&bytes)?;
            }
            // SAFETY: it is mapped, and the stream follows every use.
            stream.submit_untracked(|raw| unsafe {
                driver!(cuGraphicsUnmapResources(1, &mut self.raw, raw))
            })?;
            stream.record_fence()
        };
        let last = unmap().inspect_err(|_| self.ownership.leak())?;
        self.last = Some(last);
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.ownership.may_free_after(self.last.iter().try_for_each(Fence::synchronize)) {
            // SAFETY: we own it, and its work has run.
            report(self.ctx.scope(|| unsafe { driver!(cuGraphicsUnregisterResource(self.raw)) }));
        }
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}

macro_rules! raw_handles {
    ($($ty:ident),*) => {$(
        impl<T> $ty<T> {
            /// Returns the context that it is registered in.
            pub fn context(&self) -> &Context {
                &self.0.ctx
            }

            /// Returns the handle, which is valid while this lives.
            pub fn as_raw(&self) -> CUgraphicsResource {
                self.0.raw
            }

            /// Waits for its work, and gives up ownership.
            ///
            /// # Errors
            ///
            /// It fails only as [any call can](crate::Error).
            #[track_caller]
            pub fn into_raw(self) -> Result<CUgraphicsResource> {
                let raw = self.as_raw();
                self.0.ownership.disown();
                crate::error::close(self).map(|()| raw)
            }

            adopters! {
                /// `raw` must be of this kind, registered in `ctx` and not mapped, with all that
                /// [registering](Context::register_gl_buffer) asks.
                (ctx: &Context, raw: CUgraphicsResource)
            }

            #[track_caller]
            fn adopt(ctx: &Context, raw: CUgraphicsResource, ownership: Ownership) -> Result<Self> {
                if raw.is_null() {
                    return Err(Error::invalid("the resource handle is null"));
                }
                Ok(Self(Registration { raw, last: None, ownership, ctx: ctx.clone() }, PhantomData))
            }
        }
    )*};
}

raw_handles!(GlBuffer, GlImage);
