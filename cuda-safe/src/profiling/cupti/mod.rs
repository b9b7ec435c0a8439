//! What the GPU did and when, and which CUDA calls the process makes. It needs the `cupti` feature.
//!
//! ```no_run
//! # fn work() {}
//! let ((), timeline) = cuda_safe::cupti::trace("trace.json", || work())?;
//! println!("{timeline}");
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! It sees the whole process, other libraries too, and needs a real GPU. NVIDIA's CUPTI library is
//! loaded on first use. That serves one client at a time, so under Nsight, compute-sanitizer or
//! PyTorch's profiler these calls fail with [`ErrorKind::Profiler`](crate::ErrorKind::Profiler).

mod buffers;
mod calls;
mod decode;
mod json;
mod log;
mod record;
mod recorder;
mod subscriber;
mod summary;
mod timeline;

pub use self::calls::{Call, Subscription, subscribe};
pub use self::record::{Activity, Direction, Record, Track};
pub use self::recorder::{Recorder, RecorderOptions, trace};
pub use self::timeline::Timeline;
