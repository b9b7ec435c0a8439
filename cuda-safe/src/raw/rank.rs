//! The order in which this crate's locks are taken, outermost first.
//!
//! A thread may wait only for a lock that is listed below all those that it holds, so two threads
//! never wait for each other. Debug builds check that at every lock.

/// A place in the order. Each [`Mutex`](super::Mutex) names one in its type.
pub(crate) trait Rank {
    const LEVEL: u8;
}

macro_rules! ranks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[allow(dead_code, reason = "some locks belong to optional features")]
        enum Level { $($name),* }
        $(
            $(#[$doc])*
            #[allow(dead_code, reason = "some locks belong to optional features")]
            pub(crate) enum $name {}

            impl Rank for $name {
                const LEVEL: u8 = Level::$name as u8;
            }
        )*
    };
}

ranks! {
    /// Held while the user's host function runs.
    HostFunction,
    /// What an offload region has mapped, or has yet to copy back.
    OffloadRegion,
    /// A context's table of offloaded data.
    OffloadTable,
    /// The views of one offloaded array.
    OffloadViews,
    /// Held while a file descriptor is imported.
    Import,
    /// The primary contexts in use.
    Primaries,
    /// A graph's executable, and the driver's graph, which is not thread-safe even to read.
    Graph,
    /// The last value of an external semaphore, or the mapped parts of external memory.
    External,
    /// A communicator's handle.
    Communicator,
    /// A stream's side stream for awaiting events.
    SideStream,
    /// Keeps a stream's callbacks in the stream's order.
    CallbackOrder,
    /// The pinned block that a stream's small uploads go through.
    UploadArena,
    /// The device memory of a context's flags.
    FlagWords,
    /// The memory of a capture's temporaries.
    Temporaries,
    /// What a capture has recorded.
    Capture,
    /// A stream's freed buffers.
    BufferCache,
    /// Held while anything is queued on a stream.
    Queue,
    /// Held while flags are written, and while work is ordered against a wait on one.
    FlagGraph,
    /// The uses of one allocation.
    Tracker,
    /// The values of one flag.
    Counter,
    /// An event's latest recording.
    Event,
    /// A stream's pending callbacks.
    CallbackQueue,
    /// A context's pinned blocks.
    BlockPool,
    /// A context's memory pools, its kernel for batches, or its profiler ranges.
    ContextResource,
    /// The work that a communicator's thread is watching.
    Watchdog,
    /// Who uses CUPTI's one subscription.
    Subscription,
    /// The recorders that CUPTI's records go to.
    Recorders,
    /// One recorder's log.
    Log,
    /// The outcome of a future.
    Future,
    /// A short list or table, under which only an event may be returned to its pool.
    List,
    /// A context's spare events.
    EventPool,
}
