//! The failure of a call that took something by value.

use std::fmt;

use super::Error;

/// An error, with the value that the failed call was given. `?` turns it into the plain [`Error`].
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let refused = stream.upload(&[1_u8, 2, 3])?.into_cast::<u32>().unwrap_err();
/// assert_eq!(stream.download(&refused.into_inner())?, [1, 2, 3]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
pub struct Refused<T> {
    error: Error,
    value: Box<T>,
}

impl<T> Refused<T> {
    pub(crate) fn new(error: Error, value: T) -> Self {
        Self { error, value: Box::new(value) }
    }

    /// Returns why the call failed.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// Returns the value, unchanged.
    pub fn into_inner(self) -> T {
        *self.value
    }
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<T> std::error::Error for Refused<T> {}
