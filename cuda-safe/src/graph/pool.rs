//! Temporary memory that several graphs share.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use super::Graph;
use crate::context::Context;
use crate::error::{Error, ErrorKind};
use crate::memory::{Stock, Temporaries};
use crate::stream::Stream;

/// The memory for the temporaries of several graphs, such as one graph for each batch size.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let (pool, x) = (stream.context().new_graph_pool(), stream.upload(&[1, 2, 3, 4])?);
/// let forward = |batch: usize| stream.upload(&stream.upload(&x.slice(..batch)?)?);
/// let (large, four) = stream.capture_in(&pool, |_| forward(4))?;
/// let (small, two) = stream.capture_in(&pool, |_| forward(2))?;
///
/// stream.replay(&large)?;
/// stream.replay(&small)?;
/// assert_eq!((stream.download(&four)?, stream.download(&two)?), (vec![1, 2, 3, 4], vec![1, 2]));
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// The pool grows to what the largest graph needs. Its graphs' replays are ordered for you, on any
/// streams. The memory is freed when the pool and its graphs have
/// been dropped.
#[derive(Clone)]
pub struct GraphPool {
    stock: Arc<Stock>,
    ctx: Context,
}

impl Context {
    /// Creates an empty pool, for [`Stream::capture_in`].
    pub fn new_graph_pool(&self) -> GraphPool {
        GraphPool { stock: Stock::new(), ctx: self.clone() }
    }
}

impl GraphPool {
    /// Returns how many bytes of device memory the pool holds. They are counted in the context's
    /// [`Pool`](crate::Pool) too.
    pub fn bytes(&self) -> usize {
        self.stock.bytes()
    }
}

impl Stream {
    /// Captures as [`try_capture`](Self::try_capture) does, and takes the buffers that `f` makes from
    /// `pool`.
    ///
    /// A buffer that is still alive when `f` returns is an output, which no other graph may overwrite.
    /// It moves to memory of its own, and each replay ends by copying it there. So ask for an output's
    /// address only after the capture.
    ///
    /// # Errors
    ///
    /// It fails as [`capture`](Self::capture) does. It also fails with
    /// [`WrongContext`](crate::ErrorKind::WrongContext) if the pool belongs to another context, and
    /// with [`Capture`](crate::ErrorKind::Capture) if a texture, a tensor map or another graph was
    /// given an output while `f` ran.
    #[track_caller]
    pub fn capture_in<R, E: From<Error>>(
        &self,
        pool: &GraphPool,
        f: impl FnOnce(&Self) -> Result<R, E>,
    ) -> Result<(Graph, R), E> {
        if pool.ctx != *self.context() {
            let text = "the pool belongs to another context than the stream; make one in the \
                        stream's context";
            return Err(Error::refused(ErrorKind::WrongContext, text).into());
        }
        let caller = Location::caller();
        self.try_capture(|origin| {
            Temporaries::of(origin).share(&pool.stock);
            let result = f(origin)?;
            Temporaries::of(origin).move_outputs(origin).map_err(|error| error.at(caller))?;
            Ok(result)
        })
    }
}

impl fmt::Debug for GraphPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphPool").field("bytes", &self.bytes()).finish()
    }
}
