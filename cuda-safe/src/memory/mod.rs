//! Memory whose use is tracked: device buffers, pinned host buffers, and views of both.

mod allocation;
pub(crate) mod array;
mod buffer;
mod cache;
mod graph_memory;
mod guard;
mod managed;
mod migration;
mod owner;
mod peer;
mod pinned;
mod pointer;
mod pool;
mod pools;
mod region;
mod registered;
pub(crate) mod resource;
mod scalars;
mod shared;
mod slicing;
mod temporaries;
mod view;
mod window;

pub(crate) use allocation::{Allocation, Kind, bytes_of, check_alignment};
pub use buffer::Buffer;
pub use guard::{ReadGuard, WriteGuard};
pub use managed::Managed;
pub use migration::{Advice, Attach, Processor};
pub use pinned::Pinned;
pub use pointer::DevicePtr;
pub use pool::{Pool, PoolUsage};
pub(crate) use pools::Pools;
pub(crate) use region::Region;
pub use resource::{Resource, ResourceMut};
pub(crate) use resource::{access, access_mut};
pub use scalars::{BFloat16, Bool, Half, Void};
pub use shared::SharedBuffer;
#[cfg(feature = "offload")]
pub(crate) use slicing::checked_range;
pub(crate) use slicing::{exclusive_methods, shared_methods};
pub(crate) use temporaries::{SharedBlocks, Temporaries};
pub(crate) use view::memory;
pub use view::{Alias, Memory, MemoryMut, View, ViewMut};
pub(crate) use window::axes_of;
pub use window::{Axes, Window};
