//! The storage of arrays, which copies take as an end. The texture module wraps it for users.

mod format;
mod shape;
mod storage;

pub(crate) use self::format::Format;
pub use self::format::Texel;
pub use self::shape::Shape;
pub use self::storage::RawArray;
pub(crate) use self::storage::{Level, Storage};
