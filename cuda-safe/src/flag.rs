//! Stream memory operations: words that streams write, and wait on, without a kernel.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use bytemuck::Pod;
use cuda_sys::driver::*;

use crate::check::driver;
use crate::drop_hook::report;
use crate::launch::LinkedFile;
use crate::memory::Region;
use crate::order::{Counter, Hold, Marker, Standstill};
use crate::{Buffer, Context, DevicePtr, Error, Memory, Pinned, Result, Stream};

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
/// A consumer may be queued before its producer. Work behind a wait that no queued write can end
/// takes its place in the automatic ordering only when that write is queued, so the producer does
/// not wait for the consumer that is waiting for it.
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
/// Dropping it while a stream still waits for a value above its last ends that wait, and
/// tells the [drop hook](crate::set_drop_hook).
pub struct Flag<T: Word>(Storage<T>);

enum Storage<T> {
    /// The stream is its own.
    Counter(Buffer<T>, Arc<Counter>, Stream),
    Shared(Pinned<T>),
}

/// A word in pinned memory that streams use as a [`Flag`], and that the host and kernels can use
/// too. It starts at 0, and takes any value.
///
/// Nothing says who will end a wait on it, so buffers keep the order of your calls: queue a
/// producer's work on a buffer before the consumer's, or each will wait for the other. Dropping it
/// blocks until every wait on it has ended.
#[derive(Debug)]
pub struct HostFlag<T: Word>(Flag<T>);

/// When a wait on a flag ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until<T> {
    /// The flag has reached this. A [`HostFlag`] may wrap round: the difference is taken as signed.
    AtLeast(T),
    /// The flag is exactly this. A value that is soon overwritten may be missed.
    Equal(T),
    /// One of these bits is set in a [`HostFlag`].
    AnySet(T),
    /// One of these bits is clear in a [`HostFlag`].
    AnyClear(T),
}

/// One step of [`Stream::batch_values`].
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
    /// A context's first flag loads every linked kernel. Left to its first launch, that would wait
    /// for the whole device, and so for a stream that is waiting for the flag.
    #[track_caller]
    pub fn new_flag<T: Word>(&self) -> Result<Flag<T>> {
        self.load_kernels()?;
        let stream = self.new_stream()?;
        Ok(Flag(Storage::Counter(stream.zero_word()?, Arc::default(), stream)))
    }

    /// Creates a flag that the host, kernels and the streams of any context can use. It loads
    /// kernels as [`new_flag`](Self::new_flag) does.
    #[track_caller]
    pub fn new_host_flag<T: Word>(&self) -> Result<HostFlag<T>> {
        self.load_kernels()?;
        Ok(HostFlag(Flag(Storage::Shared(self.pinned(1)?))))
    }

    #[track_caller]
    pub(crate) fn load_kernels(&self) -> Result<()> {
        if self.0.all_loaded.get().is_none() {
            self.scope(|| self.0.mover.function().and_then(|_| LinkedFile::load_all(self)))?;
            _ = self.0.all_loaded.set(());
        }
        Ok(())
    }
}

impl<T: Word> Flag<T> {
    fn op(&self, value: u64, wait: Option<CUstreamWaitValue_flags>) -> ValueOp<'_> {
        let (region, counter) = match &self.0 {
            Storage::Counter(buffer, counter, _) => (buffer.view().region, Some(counter)),
            Storage::Shared(pinned) => (pinned.view().region, None),
        };
        ValueOp { region, counter, value, wait }
    }
}

impl<T: Word> Drop for Flag<T> {
    fn drop(&mut self) {
        let Storage::Counter(_, counter, stream) = &self.0 else { return };
        if crate::fork::is_child() {
            return;
        }
        for value in counter.unwritten() {
            report(stream.batch_values(&[self.op(value, None)]));
            report(Err(Error::invalid(format!(
                "a stream waits for {value}, which was never written"
            ))));
        }
        counter.tidy();
    }
}

impl<T: Word> HostFlag<T> {
    fn region(&self) -> Region<'_> {
        self.0.op(0, None).region
    }

    /// Its value now. It does not wait.
    pub fn load(&self) -> T {
        let word = self.region().host();
        // SAFETY: the word is live and aligned, and the host only ever uses it atomically.
        T::truncate(unsafe {
            match size_of::<T>() {
                4 => AtomicU32::from_ptr(word.cast()).load(SeqCst).into(),
                _ => AtomicU64::from_ptr(word.cast()).load(SeqCst),
            }
        })
    }

    /// Sets it now, whatever is queued.
    pub fn store(&self, value: T) {
        let (word, value) = (self.region().host(), value.into());
        // SAFETY: as in `load`.
        unsafe {
            match size_of::<T>() {
                4 => AtomicU32::from_ptr(word.cast()).store(value as u32, SeqCst),
                _ => AtomicU64::from_ptr(word.cast()).store(value, SeqCst),
            }
        }
    }

    /// Its address, for a kernel to use atomically. Keep the flag until that kernel has run.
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
    /// As [`Stream::write_value`].
    pub fn write<T: Word>(flag: &'a Flag<T>, value: T) -> Self {
        flag.op(value.into(), None)
    }

    /// As [`Stream::wait_value`].
    pub fn wait<T: Word>(flag: &'a Flag<T>, until: Until<T>) -> Self {
        let (value, test) = match until {
            Until::AtLeast(value) => (value.into(), CU_STREAM_WAIT_VALUE_GEQ),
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

    /// What it writes to a counter.
    fn rise(&self) -> Option<(&'a Arc<Counter>, u64)> {
        self.counter.filter(|_| self.wait.is_none()).map(|counter| (counter, self.value))
    }

    /// What it will be held up by: its value, or for a write the write before.
    fn hold(&self) -> Option<Hold> {
        let counter = self.counter?;
        if self.wait.is_some() { Hold::new(counter, self.value) } else { counter.last_hold() }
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
    /// Queues setting a flag, once the earlier work has run and can be seen.
    ///
    /// It fails if this stream is held up by a wait on the same [`Flag`], which could never end.
    #[doc(alias("cuStreamWriteValue32", "cuStreamWriteValue64"))]
    #[doc(alias("hipStreamWriteValue32", "hipStreamWriteValue64"))]
    #[track_caller]
    pub fn write_value<T: Word>(&self, flag: &Flag<T>, value: T) -> Result<()> {
        self.batch_values(&[ValueOp::write(flag, value)])
    }

    /// Holds back later work until a flag meets a condition. The host does not wait.
    ///
    /// CUDA does not know what will end the wait. Until that is queued, avoid whatever may wait
    /// for the whole device: making a stream, loading a module, dropping pinned memory, and the like.
    #[doc(alias("cuStreamWaitValue32", "cuStreamWaitValue64"))]
    #[doc(alias("hipStreamWaitValue32", "hipStreamWaitValue64"))]
    #[track_caller]
    pub fn wait_value<T: Word>(&self, flag: &Flag<T>, until: Until<T>) -> Result<()> {
        self.batch_values(&[ValueOp::wait(flag, until)])
    }

    /// Queues writes and waits in order, with one driver call for each 255.
    #[doc(alias("cuStreamBatchMemOp", "hipStreamBatchMemOp"))]
    #[track_caller]
    pub fn batch_values(&self, ops: &[ValueOp<'_>]) -> Result<()> {
        self.check_live("a write or a wait on a flag")?;
        for op in ops {
            op.check()?;
        }
        for ops in ops.chunks(MOST_OPS) {
            // As reads, which never wait for each other, they only keep the memory alive.
            let mut accesses: Vec<_> =
                ops.iter().filter_map(|op| op.region.access(false)).collect();
            let before = self.holds();
            let own: Vec<Option<Hold>> = ops.iter().map(ValueOp::hold).collect();
            let mut queue = || self.queue_values(ops, &before, &own);
            if ops.iter().all(|op| op.wait.is_none()) && own.iter().all(Option::is_none) {
                self.submit([], &accesses, queue)?;
                continue;
            }
            let holds = own.iter().flatten().cloned().collect();
            self.context().scope(|| self.submit_waiting(&mut accesses, holds, &mut queue))?;
        }
        Ok(())
    }

    /// `before` holds up all the steps, and each of `own` its step and the later ones.
    fn queue_values(
        &self,
        ops: &[ValueOp<'_>],
        before: &[Hold],
        own: &[Option<Hold>],
    ) -> Result<()> {
        let mut described: Vec<_> = ops.iter().map(ValueOp::describe).collect();
        let (count, list) = (ops.len() as _, described.as_mut_ptr());
        // SAFETY: the list is that long, and each address is a tracked word.
        let queue = || unsafe { driver!(cuStreamBatchMemOp(self.as_raw(), count, list, 0)) };
        if ops.iter().all(|op| op.rise().is_none()) {
            return queue();
        }

        let (still, mut holds) = (Standstill::new(), before.to_vec());
        let mut rises: Vec<(&Arc<Counter>, u64, Vec<Hold>)> = Vec::new();
        for (op, hold) in ops.iter().zip(own) {
            let is_ended = |hold: &&Hold| {
                rises.iter().any(|(counter, value, _)| hold.is_ended_by(counter, *value))
            };
            holds.extend(hold.iter().filter(|hold| !is_ended(hold)).cloned());
            let Some((counter, value)) = op.rise() else { continue };
            let floor = rises.iter().rfind(|(other, ..)| Arc::ptr_eq(other, counter));
            let values = [floor.map_or(0, |(_, value, _)| *value), value];
            rises.push((counter, value, counter.check_write(&still, values, &holds)?));
        }
        rises
            .iter()
            .try_for_each(|(counter, value, _)| counter.prepare_write(&still, self, *value))?;
        queue()?;
        let after = Marker::record(self);
        for (counter, value, holds) in rises {
            counter.note_write(&still, value, holds, after.as_ref().ok());
            counter.tidy();
        }
        after.map(drop)
    }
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
