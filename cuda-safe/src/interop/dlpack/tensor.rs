//! A tensor on its way from one library to another.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::{fmt, slice};

use super::abi::{CUDA, Description, Legacy, MAJOR, READ_ONLY, Versioned};
use super::{Element, deleter};
use crate::error::{Error, Result};

/// More than any framework has.
pub(super) const MOST_AXES: usize = 64;

/// Owns a DLPack tensor, and calls its deleter when dropped.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let tensor = stream.export_tensor(stream.zeros::<f32>(6)?, &[2, 3])?;
/// assert_eq!(tensor.shape(), [2, 3]);
/// assert!(tensor.holds::<f32>());
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// If it is dropped in a callback or a host function, another thread calls the deleter soon afterwards.
/// A deleter that takes Python's GIL therefore never holds up a `synchronize`.
#[doc(alias("DLManagedTensor", "DLManagedTensorVersioned"))]
pub struct Tensor {
    raw: Owner,
    shape: Vec<usize>,
}

/// Calls the deleter when dropped.
struct Owner(Raw);

#[derive(Clone, Copy)]
enum Raw {
    Versioned(NonNull<Versioned>),
    Legacy(NonNull<Legacy>),
}

// SAFETY: the struct is only read, and DLPack lets any thread call the deleter.
unsafe impl Send for Raw {}
// SAFETY: as for `Send`.
unsafe impl Sync for Raw {}

impl Drop for Owner {
    fn drop(&mut self) {
        let raw = self.0;
        // SAFETY: the struct is ours, and this is its last use.
        deleter::call(move || unsafe { raw.delete() });
    }
}

impl Raw {
    /// # Safety
    ///
    /// The struct must be the caller's, and must not be used again.
    unsafe fn delete(self) {
        // SAFETY: the caller's promise, and every version has the deleter in this place.
        unsafe {
            match self {
                Self::Versioned(raw) => (*raw.as_ptr()).deleter.map(|end| end(raw.as_ptr())),
                Self::Legacy(raw) => (*raw.as_ptr()).deleter.map(|end| end(raw.as_ptr())),
            };
        }
    }

    /// Its major version must be ours.
    fn description(&self) -> Description {
        // SAFETY: the struct is valid until its deleter is called.
        unsafe {
            match self {
                Self::Versioned(raw) => raw.as_ref().description,
                Self::Legacy(raw) => raw.as_ref().description,
            }
        }
    }
}

impl Tensor {
    /// Takes ownership of a `DLManagedTensorVersioned`, as from a capsule named `dltensor_versioned`.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if `raw` is null, its major version is not 1, or its shape is
    /// missing, has a negative size or has more than 64 axes. Unless `raw` is null, its deleter is
    /// called then.
    ///
    /// # Safety
    ///
    /// `raw` must be null or point to one, which describes its memory truly. Nobody else may delete it.
    #[track_caller]
    pub unsafe fn from_raw(raw: *mut c_void) -> Result<Self> {
        let pointer = not_null::<Versioned>(raw)?;
        // SAFETY: every version starts with its number.
        let (raw, [major, minor]) =
            (Owner(Raw::Versioned(pointer)), unsafe { (*pointer.as_ptr()).version });
        if major != MAJOR {
            return Err(Error::invalid(format!(
                "the tensor is of DLPack {major}.{minor}; ask its producer for version 1"
            )));
        }
        Self::read(raw)
    }

    /// Takes ownership of a `DLManagedTensor`, as from a capsule named `dltensor`.
    ///
    /// # Errors
    ///
    /// It fails as [`from_raw`](Self::from_raw) does, except that this form has no version to check.
    ///
    /// # Safety
    ///
    /// As for [`from_raw`](Self::from_raw).
    #[track_caller]
    pub unsafe fn from_legacy_raw(raw: *mut c_void) -> Result<Self> {
        Self::read(Owner(Raw::Legacy(not_null(raw)?)))
    }

    #[track_caller]
    fn read(raw: Owner) -> Result<Self> {
        let Description { axes, shape, .. } = raw.0.description();
        let sizes = match usize::try_from(axes) {
            Ok(0) => &[],
            // SAFETY: the shape has that many entries, and lasts as long as the tensor.
            Ok(axes @ ..=MOST_AXES) if !shape.is_null() => unsafe {
                slice::from_raw_parts(shape, axes)
            },
            _ => {
                return Err(Error::invalid(format!(
                    "the tensor has {axes} axes; it needs 0 to {MOST_AXES}, and a shape that is not null"
                )));
            }
        };
        match sizes.iter().map(|size| usize::try_from(*size)).collect() {
            Ok(shape) => Ok(Self { raw, shape }),
            Err(_) => {
                Err(Error::invalid(format!("the tensor's shape {sizes:?} has a negative size")))
            }
        }
    }

    /// Gives it up as a `DLManagedTensorVersioned`, whose deleter the receiver must call.
    pub fn into_raw(self) -> *mut c_void {
        match self.raw.0 {
            Raw::Versioned(raw) => {
                _ = ManuallyDrop::new(self.raw);
                raw.as_ptr().cast()
            }
            Raw::Legacy(_) => versioned(self.description(), self).cast(),
        }
    }

    /// Gives it up as a `DLManagedTensor`, for a receiver older than DLPack 1. That form cannot say
    /// that memory is read-only.
    pub fn into_legacy_raw(self) -> *mut c_void {
        unsafe extern "C" fn delete(raw: *mut Legacy) {
            // SAFETY: both boxes were made below, and a deleter is called once.
            drop(unsafe { Box::from_raw(Box::from_raw(raw).owner.cast::<Tensor>()) });
        }
        let (description, owner) = (self.description(), Box::into_raw(Box::new(self)).cast());
        Box::into_raw(Box::new(Legacy { description, owner, deleter: Some(delete) })).cast()
    }

    /// Returns the size of each axis, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns the index of its GPU, or `None` if it is not in CUDA device memory.
    pub fn device_index(&self) -> Option<usize> {
        let Description { device_kind, device, .. } = self.description();
        usize::try_from(device).ok().filter(|_| device_kind == CUDA)
    }

    /// Returns whether its elements are of type `T`.
    pub fn holds<T: Element>(&self) -> bool {
        self.description().format == T::FORMAT
    }

    /// Returns whether its producer forbids writing.
    pub fn is_read_only(&self) -> bool {
        // SAFETY: the struct is valid until its deleter is called.
        matches!(self.raw.0, Raw::Versioned(raw) if unsafe { raw.as_ref() }.flags & READ_ONLY != 0)
    }

    pub(super) fn description(&self) -> Description {
        self.raw.0.description()
    }

    /// `None` if it does not give them.
    pub(super) fn strides(&self) -> Option<&[i64]> {
        let strides = NonNull::new(self.description().strides.cast_mut())?;
        // SAFETY: there is one for each axis, and they last as long as the tensor.
        Some(unsafe { slice::from_raw_parts(strides.as_ptr(), self.shape.len()) })
    }
}

#[track_caller]
fn not_null<T>(raw: *mut c_void) -> Result<NonNull<T>> {
    let Some(raw) = NonNull::new(raw.cast()) else {
        return Err(Error::invalid("the tensor is null"));
    };
    Ok(raw)
}

/// A new tensor whose deleter drops `owner`.
pub(super) fn versioned<O: Send + 'static>(description: Description, owner: O) -> *mut Versioned {
    unsafe extern "C" fn delete<O>(raw: *mut Versioned) {
        // SAFETY: both boxes were made below, and a deleter is called once.
        drop(unsafe { Box::from_raw(Box::from_raw(raw).owner.cast::<O>()) });
    }
    let (owner, deleter) = (Box::into_raw(Box::new(owner)).cast(), Some(delete::<O> as _));
    Box::into_raw(Box::new(Versioned {
        version: [MAJOR, 0],
        owner,
        deleter,
        flags: 0,
        description,
    }))
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tensor")
            .field("shape", &self.shape)
            .field("elements", &format_args!("{}", self.description().format))
            .field("device_index", &self.device_index())
            .finish()
    }
}
