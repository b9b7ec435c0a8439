//! The driver's side of an array, with its element type forgotten. Each level is tracked as one byte.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use cuda_sys::driver::*;

use super::Shape;
use super::format::Format;
use super::shape::FACES;
use crate::context::Context;
use crate::error::{Code, Error, Result, report};
use crate::raw::{Handle, Ownership, driver};
use crate::track::{Access, Tracked, Tracker};

/// The handle of an [`Array`](crate::texture::Array).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RawArray {
    /// An array with no mipmaps, or one level. Free the former with `cuArrayDestroy`.
    Plain(CUarray),
    /// Free it with `cuMipmappedArrayDestroy`.
    Mipmapped(CUmipmappedArray),
}

// SAFETY: it is only a name, which the driver accepts from any thread.
unsafe impl Send for RawArray {}
// SAFETY: as for `Send`.
unsafe impl Sync for RawArray {}

impl RawArray {
    /// # Safety
    ///
    /// It must be ours, and no longer in use.
    pub(crate) unsafe fn destroy(self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Plain(raw) => driver!(cuArrayDestroy(raw)),
                Self::Mipmapped(raw) => driver!(cuMipmappedArrayDestroy(raw)),
            }
        }
    }
}

pub(crate) struct Storage {
    pub(crate) raw: RawArray,
    pub(crate) shape: Shape,
    pub(crate) levels: Vec<Handle<CUarray>>,
    /// Six for each level of a cubemap that the driver copies only face by face, as OpenGL's.
    faces: Vec<Handle<CUarray>>,
    pub(crate) takes_surfaces: bool,
    tracker: Tracker,
    /// Whoever lent it takes it back in stream order, so the drop need not wait.
    lent: bool,
    pub(crate) ownership: Ownership,
    pub(crate) ctx: Context,
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub struct Level<'a> {
    pub(crate) storage: &'a Storage,
    pub(crate) index: usize,
}

impl Storage {
    /// Asks the driver what `raw` is, which must be live. After an error it is still the caller's.
    pub(crate) fn adopt(
        ctx: &Context,
        raw: RawArray,
        format: Format,
        ownership: Ownership,
    ) -> Result<Self> {
        let level = |index: usize| match raw {
            RawArray::Plain(array) => Ok(Handle(array)),
            RawArray::Mipmapped(all) => {
                let mut array = ptr::null_mut();
                // SAFETY: the handle is live and the output valid.
                unsafe { driver!(cuMipmappedArrayGetLevel(&mut array, all, index as u32)) }
                    .map(|()| Handle(array))
            }
        };
        let (mut levels, mut found) = (vec![level(0)?], CUDA_ARRAY3D_DESCRIPTOR::default());
        // SAFETY: the handle is live and the output valid.
        unsafe { driver!(cuArray3DGetDescriptor(&mut found, levels[0].0))? };
        let theirs = Format { channel: found.Format, channels: found.NumChannels };
        if theirs != format {
            return Err(Error::invalid(format!("the array's elements are {theirs}, not {format}")));
        }
        let mut shape = Shape::described_by(&found);
        if let RawArray::Mipmapped(_) = raw {
            // The driver tells how many there are only by refusing the next.
            while levels.len() < shape.most_levels() {
                match level(levels.len()) {
                    Err(error) if error.code() == Some(Code::Driver(CUDA_ERROR_INVALID_VALUE)) => {
                        break;
                    }
                    next => levels.push(next?),
                }
            }
            shape = shape.levels(levels.len());
        }
        Ok(Self {
            raw,
            shape,
            tracker: Tracker::new(levels.len()),
            levels,
            faces: Vec::new(),
            takes_surfaces: found.Flags & CUDA_ARRAY3D_SURFACE_LDST != 0,
            lent: false,
            ownership,
            ctx: ctx.clone(),
        })
    }

    /// None of it can be used until that is permitted. `absence` is the error meanwhile. `face`
    /// finds a cubemap's array for a face and a level.
    #[cfg(feature = "opengl")]
    pub(crate) fn lent(
        mut self,
        absence: &'static str,
        face: impl Fn(usize, usize) -> Result<CUarray>,
    ) -> Result<Self> {
        self.tracker =
            Tracker::with_protections(self.levels.len(), crate::track::Protections::new(absence));
        self.lent = true;
        if self.shape.is_cubemap() {
            let face = |at: usize| face(at % FACES, at / FACES).map(Handle);
            self.faces = (0..FACES * self.levels.len()).map(face).collect::<Result<_>>()?;
        }
        Ok(self)
    }

    pub(crate) fn access(&self, Range { start, end }: Range<usize>, write: bool) -> Access<'_> {
        Access { start, end, write, home: Some(&self.ctx), ..self.tracker.everything() }
    }
}

impl Tracked for Storage {
    fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    fn tracker_mut(&mut self) -> &mut Tracker {
        &mut self.tracker
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if !self.lent && self.ownership.may_free_after(self.tracker.everything().wait_on_host()) {
            // SAFETY: it is ours, and every use of it has finished.
            report(self.ctx.scope(|| unsafe { self.raw.destroy() }));
        }
    }
}

impl<'a> Level<'a> {
    pub(crate) fn as_raw(self) -> CUarray {
        self.storage.levels[self.index].0
    }

    /// Whether its handle dies when the mapping that lent it ends.
    pub(crate) fn is_lent(self) -> bool {
        self.storage.lent
    }

    /// Whether a copy can take only one plane at a time.
    pub(crate) fn has_loose_planes(self) -> bool {
        !self.storage.faces.is_empty()
    }

    /// The array that a copy finds plane `z` in, and its place there.
    pub(crate) fn plane(self, z: usize) -> (CUarray, usize) {
        let face = self.storage.faces.get(FACES * self.index + z);
        face.map_or((self.as_raw(), z), |face| (face.0, 0))
    }

    pub(crate) fn extent(self) -> [usize; 3] {
        self.storage.shape.of_level(self.index).extent()
    }

    pub(crate) fn access(self, write: bool) -> Access<'a> {
        self.storage.access(self.index..self.index + 1, write)
    }
}

impl std::fmt::Debug for Level<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "level {} of {:?}", self.index, self.storage.raw)
    }
}
