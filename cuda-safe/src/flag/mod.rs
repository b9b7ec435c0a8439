//! Stream memory operations: words that streams write, and wait on, without a kernel.
#![allow(unsafe_code)]

mod counter;
mod order;
mod words;

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::{fmt, thread};

use bytemuck::Pod;
use cuda_sys::driver::*;

use self::counter::{Counter, FlagGraphGuard, PendingWait};
use crate::context::{Context, Reach};
use crate::error::{Error, ErrorKind, Result, report};
use crate::memory::{Buffer, DevicePtr, Memory, Pinned, Region};
use crate::raw::{become_helper, driver, is_forked_child};
use crate::stream::{LockedQueue, Stream, outside_capture};
use crate::track::{FLAG_HOOK, Stop};

/// The driver takes no more at once.
const MOST_OPS: usize = 255;

/// What a flag holds: `u32` or `u64`.
pub trait Word: Pod + Into<u64> + sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        fn truncate(value: u64) -> Self;
    }
}

macro_rules! words {
    ($($ty:ty),*) => {$(
        impl Word for $ty {}

        impl sealed::Sealed for $ty {
            fn truncate(value: u64) -> Self {
                value as Self
            }
        }
    )*};
}

words!(u32, u64);

/// A counter that streams [write](Stream::write_value) and [wait on](Stream::wait_value), and
/// nothing else can touch. It starts at 0, only counts up, and never sets its top bit.
///
/// A consumer may be queued before its producer. Normally a write to a buffer waits for every read
/// that was queued before it. If that read is itself waiting for this producer's flag, the two would
/// deadlock, so the write goes first.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Until};
///
/// let ctx = Context::primary(0)?;
/// let (producer, consumer) = (ctx.new_stream()?, ctx.new_stream()?);
/// let (ready, mut data) = (ctx.new_flag::<u32>()?, producer.zeros::<i32>(2)?);
///
/// consumer.wait_value(&ready, Until::AtLeast(1))?;
/// let seen = consumer.upload(&data)?;
///
/// producer.fill(&mut data, 7)?;
/// producer.write_value(&ready, 1)?;
/// assert_eq!(consumer.download(&seen)?, [7, 7]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// If it is dropped while a stream still waits for a value above its last, that wait ends, and the
/// work behind it runs without its input. Every wait, download, future or guard that depends on such
/// work then fails with [`ErrorKind::Abandoned`], on any stream.
pub struct Flag<T: Word>(Storage<T>);

enum Storage<T> {
    /// The stream is its own.
    Counter(Buffer<T>, Arc<Counter>, Stream),
    Host(Pinned<T>),
}

/// A word in pinned memory that streams use as a [`Flag`], and that the host and kernels can use too.
/// It starts at 0, and takes any value.
///
/// The crate cannot know who will end a wait on it, so work on buffers keeps the order of your calls:
/// queue a producer's work on a buffer before the consumer's, or each will wait for the other. Dropping
/// it blocks until every wait on it has ended.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Until};
///
/// let ctx = Context::primary(0)?;
/// let stream = ctx.new_stream()?;
/// let (go, done) = (ctx.new_host_flag::<u32>()?, ctx.new_host_flag::<u32>()?);
/// stream.wait_value(&go, Until::Equal(1))?;
/// stream.write_value(&done, 7)?;
/// let before = done.load();
///
/// go.store(1);
/// stream.synchronize()?;
/// assert_eq!((before, done.load()), (0, 7));
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Debug)]
pub struct HostFlag<T: Word>(Flag<T>);

/// When a wait on a flag ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until<T> {
    /// The flag has reached this. A [`HostFlag`] may wrap round: the difference is taken as signed.
    AtLeast(T),
    /// The flag is exactly this. On a [`HostFlag`] a value that is soon overwritten may be missed. A
    /// [`Flag`] only counts up, so there the wait also ends once the flag has passed the value.
    Equal(T),
    /// One of these bits is set in a [`HostFlag`].
    AnySet(T),
    /// One of these bits is clear in a [`HostFlag`].
    AnyClear(T),
}

/// One step of [`Stream::batch_values`].
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Until, ValueOp};
///
/// let ctx = Context::primary(0)?;
/// let (stream, flag) = (ctx.new_stream()?, ctx.new_flag::<u32>()?);
/// stream.batch_values(&[ValueOp::write(&flag, 2), ValueOp::wait(&flag, Until::AtLeast(1))])?;
/// stream.synchronize()?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct ValueOp<'a> {
    region: Region<'a>,
    counter: Option<&'a Arc<Counter>>,
    value: u64,
    /// `None` for a write.
    wait: Option<CUstreamWaitValue_flags>,
}

impl Context {
    /// Creates a counter for this context's streams.
    ///
    /// A context's first flag loads every linked kernel. Otherwise a kernel would be loaded at its
    /// first launch, which would wait for the whole device, and so for a stream that is waiting for the
    /// flag.
    ///
    /// # Errors
    ///
    /// It fails only in the ways that [any call can](crate::Error).
    #[track_caller]
    pub fn new_flag<T: Word>(&self) -> Result<Flag<T>> {
        self.load_kernels()?;
        let stream = self.new_stream()?;
        FLAG_HOOK.get_or_init(|| order::order);
        Ok(Flag(Storage::Counter(words::zero_word(&stream)?, Arc::default(), stream)))
    }

    /// Creates a flag that the host, kernels and the streams of any context can use. It loads kernels
    /// as [`new_flag`](Self::new_flag) does.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if no more host memory can be
    /// pinned.
    #[track_caller]
    pub fn new_host_flag<T: Word>(&self) -> Result<HostFlag<T>> {
        self.load_kernels()?;
        Ok(HostFlag(Flag(Storage::Host(self.pinned(1)?))))
    }
}

impl<T: Word> Flag<T> {
    fn op(&self, value: u64, wait: Option<CUstreamWaitValue_flags>) -> ValueOp<'_> {
        let (region, counter) = match &self.0 {
            Storage::Counter(buffer, counter, _) => (buffer.view().region, Some(counter)),
            Storage::Host(pinned) => (pinned.view().region, None),
        };
        ValueOp { region, counter, value, wait }
    }
}

impl<T: Word> Drop for Flag<T> {
    fn drop(&mut self) {
        let Storage::Counter(word, counter, stream) = &self.0 else { return };
        let Some(value) = (!is_forked_child()).then(|| counter.abandon()).flatten() else { return };
        stream.context().poison(Arc::<Counter>::downgrade(counter), Reach::ContextWaits);
        let text = format!(
            "a `Flag` was dropped while a stream waits for {value}, which was never written"
        );
        report(Err(Error::refused(ErrorKind::Abandoned, text)));
        let (word, counter, stream) =
            (Arc::clone(word.allocation()), Arc::clone(counter), stream.clone());
        let release = move || {
            let write =
                ValueOp { region: word.whole(), counter: Some(&counter), value, wait: None };
            outside_capture(|| stream.batch_values(&[write]))
        };
        match release() {
            // The write must follow a `foreign` closure that this thread is inside.
            Err(error) if error.kind() == ErrorKind::Deadlock => {
                let later = move || {
                    become_helper();
                    report(release());
                };
                report(thread::Builder::new().spawn(later).map(drop).map_err(Error::from));
            }
            outcome => report(outcome),
        }
    }
}

impl<T: Word> HostFlag<T> {
    fn region(&self) -> Region<'_> {
        self.0.op(0, None).region
    }

    #[track_caller]
    fn word(&self) -> *mut std::ffi::c_void {
        assert!(!is_forked_child(), "a forked child does not have the memory of a `HostFlag`");
        self.region().host()
    }

    /// Returns the flag's value now, without waiting for any stream. It panics in a forked child.
    pub fn load(&self) -> T {
        let word = self.word();
        // SAFETY: the word is live and aligned, and the host only ever uses it atomically.
        T::truncate(unsafe {
            match size_of::<T>() {
                4 => AtomicU32::from_ptr(word.cast()).load(SeqCst).into(),
                _ => AtomicU64::from_ptr(word.cast()).load(SeqCst),
            }
        })
    }

    /// Sets the flag now, whatever work is queued. It panics in a forked child.
    pub fn store(&self, value: T) {
        let (word, value) = (self.word(), value.into());
        // SAFETY: as in `load`.
        unsafe {
            match size_of::<T>() {
                4 => AtomicU32::from_ptr(word.cast()).store(value as u32, SeqCst),
                _ => AtomicU64::from_ptr(word.cast()).store(value, SeqCst),
            }
        }
    }

    /// Returns the flag's address, for a kernel to use atomically. Keep the flag until that kernel has
    /// run.
    pub fn device_ptr(&self) -> DevicePtr<T> {
        DevicePtr::from_raw(self.region().address())
    }
}

impl<T: Word> Deref for HostFlag<T> {
    type Target = Flag<T>;

    fn deref(&self) -> &Flag<T> {
        &self.0
    }
}

impl<'a> ValueOp<'a> {
    /// Describes a write, as [`Stream::write_value`] would queue it.
    pub fn write<T: Word>(flag: &'a Flag<T>, value: T) -> Self {
        flag.op(value.into(), None)
    }

    /// Describes a wait, as [`Stream::wait_value`] would queue it.
    pub fn wait<T: Word>(flag: &'a Flag<T>, until: Until<T>) -> Self {
        let (value, test) = match until {
            Until::AtLeast(value) => (value.into(), CU_STREAM_WAIT_VALUE_GEQ),
            Until::Equal(value) if matches!(flag.0, Storage::Counter(..)) => {
                (value.into(), CU_STREAM_WAIT_VALUE_GEQ)
            }
            Until::Equal(value) => (value.into(), CU_STREAM_WAIT_VALUE_EQ),
            Until::AnySet(bits) => (bits.into(), CU_STREAM_WAIT_VALUE_AND),
            Until::AnyClear(bits) => (T::truncate(!bits.into()).into(), CU_STREAM_WAIT_VALUE_NOR),
        };
        flag.op(value, Some(test))
    }

    /// A wait on a counter must be sure not to end before the counter has reached its value.
    #[track_caller]
    fn check(&self) -> Result<()> {
        let by_bits =
            matches!(self.wait, Some(CU_STREAM_WAIT_VALUE_AND | CU_STREAM_WAIT_VALUE_NOR));
        if self.counter.is_some() && (by_bits || self.value >> (8 * self.region.bytes - 1) != 0) {
            return Err(Error::invalid(
                "a `Flag` is a counter, with no tests of bits and no top bit; a `HostFlag` has both",
            ));
        }
        Ok(())
    }

    /// The counter that it writes, and the value.
    fn rise(&self) -> Option<(&'a Arc<Counter>, u64)> {
        self.counter.filter(|_| self.wait.is_none()).map(|counter| (counter, self.value))
    }

    fn describe(&self) -> CUstreamBatchMemOpParams {
        let mut op = CUstreamBatchMemOpParams::default();
        let wide = self.region.bytes == 8;
        // A write is laid out as a wait is, and a 32-bit value is the low half of the 64.
        op.waitValue.operation = match (self.wait, wide) {
            (None, false) => CU_STREAM_MEM_OP_WRITE_VALUE_32,
            (None, true) => CU_STREAM_MEM_OP_WRITE_VALUE_64,
            (Some(_), false) => CU_STREAM_MEM_OP_WAIT_VALUE_32,
            (Some(_), true) => CU_STREAM_MEM_OP_WAIT_VALUE_64,
        };
        op.waitValue.address = self.region.address();
        op.waitValue.__bindgen_anon_1.value64 = self.value;
        op.waitValue.flags = self.wait.map_or(0, |test| test.0 as _);
        op
    }
}

impl Stream {
    /// Queues setting a flag, once the stream's earlier work has run and its results can be seen.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if the stream is capturing. A [`Flag`] that
    /// is not a [`HostFlag`] adds these:
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument): `value` is below an earlier write, or
    ///   has its top bit set.
    /// - [`Deadlock`](crate::ErrorKind::Deadlock): this stream is held up by a wait on the same flag,
    ///   so the write could never run.
    /// - [`WrongContext`](crate::ErrorKind::WrongContext): the flag belongs to another context.
    #[doc(alias("cuStreamWriteValue32", "cuStreamWriteValue64"))]
    #[doc(alias("hipStreamWriteValue32", "hipStreamWriteValue64"))]
    #[track_caller]
    pub fn write_value<T: Word>(&self, flag: &Flag<T>, value: T) -> Result<()> {
        self.batch_values(&[ValueOp::write(flag, value)])
    }

    /// Holds back later work until a flag meets a condition. The host does not wait.
    ///
    /// CUDA does not know what will end the wait. Until the write that ends it is queued, avoid
    /// whatever may wait for the whole device: making a stream, loading a module, dropping pinned
    /// memory, and the like.
    ///
    /// # Errors
    ///
    /// It fails with [`Capture`](crate::ErrorKind::Capture) if the stream is capturing. Unless the flag
    /// is a [`HostFlag`], it fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for a
    /// test of bits or a value with its top bit set, and with
    /// [`WrongContext`](crate::ErrorKind::WrongContext) for a flag of another context.
    #[doc(alias("cuStreamWaitValue32", "cuStreamWaitValue64"))]
    #[doc(alias("hipStreamWaitValue32", "hipStreamWaitValue64"))]
    #[track_caller]
    pub fn wait_value<T: Word>(&self, flag: &Flag<T>, until: Until<T>) -> Result<()> {
        self.batch_values(&[ValueOp::wait(flag, until)])
    }

    /// Queues writes and waits in order, with one driver call for every 255 of them. The host does not
    /// wait.
    ///
    /// # Errors
    ///
    /// It fails as [`write_value`](Self::write_value) and [`wait_value`](Self::wait_value) do. If there
    /// are more than 255 steps, the earlier groups of 255 may have been queued by then.
    #[doc(alias("cuStreamBatchMemOp", "hipStreamBatchMemOp"))]
    #[track_caller]
    pub fn batch_values(&self, ops: &[ValueOp<'_>]) -> Result<()> {
        self.check_live("a write or a wait on a flag")?;
        for op in ops {
            op.check()?;
        }
        for ops in ops.chunks(MOST_OPS) {
            // As reads, which never wait for each other, they only keep the memory alive.
            let accesses: Vec<_> = ops.iter().filter_map(|op| op.region.access(false)).collect();
            self.context().scope(|| {
                let cut = self.submit_live(&accesses, |queue| queue_values(queue, ops))?;
                // The accesses were noted before that segment began, and must last beyond it.
                if cut { self.submit_live(&accesses, |_| Ok(())) } else { Ok(()) }
            })?;
        }
        Ok(())
    }
}

/// Queues the steps, and says whether they have begun a new segment, as any wait does.
fn queue_values(queue: &mut LockedQueue<'_>, ops: &[ValueOp<'_>]) -> Result<bool, Stop> {
    let (guard, id, segment) = (FlagGraphGuard::new(), queue.queue.id, queue.segment().id);
    // The waits that hold up the step in hand, and the waits for other streams' earlier writes.
    let (mut waits, mut first) = (order::waits_of(queue.blocker.as_ref()).to_vec(), Vec::new());
    for op in ops {
        if let Some((counter, _)) = op.rise()
            && let Some(value) = counter.last_write_elsewhere(id)
        {
            waits.push(PendingWait::new(counter, value));
            first.push(ValueOp { value, wait: Some(CU_STREAM_WAIT_VALUE_GEQ), ..*op });
        }
    }
    let mut rises: Vec<(&Arc<Counter>, u64, Vec<PendingWait>)> = Vec::new();
    for op in ops {
        let Some(counter) = op.counter else { continue };
        let floor =
            rises.iter().rfind(|(other, ..)| Arc::ptr_eq(other, counter)).map_or(0, |rise| rise.1);
        if op.wait.is_none() {
            counter.check_write(&guard, [floor, op.value], &waits)?;
            rises.push((counter, op.value, waits.clone()));
        } else if op.value > floor {
            waits.push(PendingWait::new(counter, op.value));
        }
    }
    rises
        .iter()
        .try_for_each(|(counter, value, _)| counter.prepare_write(&guard, queue, *value))?;
    let cut = !first.is_empty() || ops.iter().any(|op| op.wait.is_some());
    if cut {
        queue.close_segment()?;
    }
    // A call on a full stream blocks, and only a write needs the flags to stand still.
    let guard = (!rises.is_empty()).then_some(guard);
    for ops in [&first[..], ops].into_iter().filter(|ops| !ops.is_empty()) {
        let mut list: Vec<_> = ops.iter().map(ValueOp::describe).collect();
        // SAFETY: the list is that long, and each address is a tracked word.
        unsafe { driver!(cuStreamBatchMemOp(queue.raw(), list.len() as _, list.as_mut_ptr(), 0))? };
    }
    if let Some(guard) = &guard {
        rises
            .into_iter()
            .for_each(|(counter, value, waits)| counter.note_write(guard, id, value, waits));
    }
    if cut {
        waits.iter().for_each(PendingWait::announce);
        order::put_behind(queue, waits);
    }
    Ok(queue.segment().id != segment)
}

impl<T: Word> fmt::Debug for Flag<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Flag").field(&self.op(0, None).region).finish()
    }
}

impl fmt::Debug for ValueOp<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.wait.is_some() { "Wait" } else { "Write" };
        f.debug_tuple(name).field(&self.region).field(&self.value).finish()
    }
}
