//! Host arrays that are *mapped* to a device, as OpenMP's `target` directives have them.
//!
//! ```
//! # cuda_sim::install_if_no_gpu();
//! use cuda_safe::Context;
//! use cuda_safe::offload::Offload;
//!
//! let offload = Offload::new(&Context::primary(0)?.new_stream()?);
//! let (x, mut y) = (vec![1.0, 2.0], vec![10.0, 20.0]);
//! offload.region(|r| {
//!     let (x, mut y) = (r.to(&x)?, r.tofrom(&mut y)?);
//!     cuda_kernels::axpy(r.stream(), 3.0, &x.device()?, &mut y.device_mut()?)
//! })?;
//! assert_eq!(y, [13.0, 26.0]);
//! # Ok::<(), cuda_safe::Error>(())
//! ```
//!
//! Each context has one table of host ranges, each with a count and a copy on the device. A range
//! lies inside an entry or is absent; one that overlaps an entry in part is an error. An entry keeps
//! its context alive, and ends when its host memory is freed. So data that stays mapped outside a
//! region must be [`Enterable`]: a [`HostBuffer`], or pinned or managed memory.

mod arrivals;
mod buffer;
mod entry;
mod host;
mod map;
mod mapped;
mod region;
mod steps;
mod table;

pub use self::buffer::{HostBuffer, HostView};
use self::entry::Entry;
pub use self::entry::{OnDevice, OnDeviceMut};
pub use self::host::{Enterable, Mappable, Owned};
pub use self::map::Map;
pub use self::mapped::Mapped;
pub use self::region::Region;
use self::steps::Via;
use self::table::Table;
use crate::context::Context;
use crate::error::{Error, ErrorKind, Refused, Result};
use crate::memory::{Buffer, check_alignment};
use crate::raw::{Mutex, rank};
use crate::stream::Stream;

type Mappings = Mutex<rank::OffloadTable, Table<Entry>>;

/// Maps host data to a context's device. It holds the stream that regions and blocking transfers use.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::offload::{HostBuffer, Map, Offload};
///
/// let offload = Offload::new(&cuda_safe::Context::primary(0)?.new_stream()?);
/// let mut x = HostBuffer::from(vec![1_u32, 2]);
/// offload.enter(Map::TO, &x)?;
/// x[0] = 9; // This changes only the host's copy.
/// offload.exit(Map::FROM, &mut x)?;
/// assert_eq!(x.into_vec(), [1, 2]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
///
/// The table of mappings belongs to the context, so every `Offload` of that context shares the entries.
/// A call that fails leaves the table as it was.
///
/// Every transfer fails with `InvalidArgument` if its data is device memory or overlaps an entry only
/// in part, or if the data is absent and the map is [`present`](Map::present). It fails with `Capture`
/// if its stream is capturing, and with `WrongContext` if that stream belongs to another context.
#[derive(Clone, Debug)]
pub struct Offload {
    stream: Stream,
    unified: bool,
}

impl Offload {
    /// Offloads to `stream`'s context. It makes no CUDA call.
    pub fn new(stream: &Stream) -> Self {
        Self { stream: stream.clone(), unified: false }
    }

    /// Sets whether absent data that the GPU can reach is used in place, with no entry and no copy.
    ///
    /// The GPU can reach managed and pinned memory. In a region it can reach pageable memory too, on a
    /// device with [pageable access](crate::Attribute::PAGEABLE_MEMORY_ACCESS). Other data is copied as
    /// usual.
    #[doc(alias("unified_shared_memory"))]
    #[must_use]
    pub fn unified(self, unified: bool) -> Self {
        Self { unified, ..self }
    }

    /// Returns the context whose table it uses.
    pub fn context(&self) -> &Context {
        self.stream.context()
    }

    fn blocking(&self) -> Via<'_> {
        Via { stream: &self.stream, wait: true }
    }

    #[track_caller]
    fn enter_data(&self, via: Via<'_>, map: Map, host: host::Host<'_>) -> Result<()> {
        self.context().scope(|| {
            map.check("an enter", &[Map::TO, Map::ALLOC])?;
            host.end_mappings_when_freed(self.context())?;
            self.enter_via(via, map, host, self.stays_put(&host)).map(drop)
        })
    }

    /// Maps `data` until an [`exit`](Self::exit), with [`Map::TO`] or [`Map::ALLOC`], and waits for
    /// any copy. Nothing stays borrowed, and regions find the data present. To enter a `Vec`, move
    /// it into a [`HostBuffer`]. Dropping the data ends the mapping, as [`Map::DELETE`] does.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` for any other map type, or for a handle to data that a region
    /// has only borrowed, and with `OutOfMemory` if the device has no room. It also fails as [every
    /// transfer](Offload) can.
    #[track_caller]
    pub fn enter<'a>(&self, map: Map, data: impl Enterable<'a>) -> Result<()> {
        self.enter_data(self.blocking(), map, data.into_host())
    }

    /// Ends a mapping, with [`Map::FROM`], [`Map::RELEASE`] or [`Map::DELETE`], and waits for any
    /// copy. Only the range that is named is copied. Absent data is left alone.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` for any other map type, and for `FROM` unless `data` is a
    /// `&mut`. It also fails as [every transfer](Offload) can.
    #[track_caller]
    pub fn exit<'a>(&self, map: Map, data: impl Mappable<'a>) -> Result<()> {
        self.exit_data(self.blocking(), map, data.into_host())
    }

    #[track_caller]
    fn exit_data(&self, via: Via<'_>, map: Map, host: host::Host<'_>) -> Result<()> {
        self.context()
            .scope(|| self.exit_with(via.stream, map, host, |from| via.download(host, from)))
    }

    /// Copies `data` [to](Map::TO) or [from](Map::FROM) the device, and waits. Absent data is left
    /// alone.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` for any other map type, and for `FROM` unless `data` is a
    /// `&mut`. It also fails as [every transfer](Offload) can.
    #[track_caller]
    pub fn update<'a>(&self, map: Map, data: impl Mappable<'a>) -> Result<()> {
        self.context().scope(|| self.update_via(self.blocking(), map, data.into_host()))
    }

    /// Copies what `other`'s device has for `data` to this device, by the best [`Route`](crate::Route),
    /// and waits.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless `data` is present on both devices, and as [every
    /// transfer](Offload) can.
    #[doc(alias("omp_target_memcpy"))]
    #[track_caller]
    pub fn copy_from<'a>(&self, other: &Self, data: impl Mappable<'a>) -> Result<()> {
        self.context().scope(|| self.copy_via(self.blocking(), other, data.into_host()))
    }

    /// Maps `data` as [`enter`](Self::enter) does, but only queues the copy, on `stream`. For a
    /// [`HostBuffer`], see [`Region::enter_async`].
    ///
    /// # Errors
    ///
    /// It fails as [`enter`](Self::enter) does.
    #[track_caller]
    pub fn enter_async<'a>(&self, stream: &Stream, map: Map, data: impl Owned<'a>) -> Result<()> {
        self.enter_data(Via { stream, wait: false }, map, data.into_host())
    }

    /// Ends a mapping as [`exit`](Self::exit) does, but only queues the copy, on `stream`. Reading
    /// `data` waits for it.
    ///
    /// # Errors
    ///
    /// It fails as [`exit`](Self::exit) does.
    #[track_caller]
    pub fn exit_async<'a>(&self, stream: &Stream, map: Map, data: impl Owned<'a>) -> Result<()> {
        self.exit_data(Via { stream, wait: false }, map, data.into_host())
    }

    /// Queues the copy of an [`update`](Self::update) on `stream`.
    ///
    /// # Errors
    ///
    /// It fails as [`update`](Self::update) does.
    #[track_caller]
    pub fn update_async<'a>(&self, stream: &Stream, map: Map, data: impl Owned<'a>) -> Result<()> {
        self.context().scope(|| self.update_via(Via { stream, wait: false }, map, data.into_host()))
    }

    /// Queues the copy of a [`copy_from`](Self::copy_from) on `stream`. `data` may be pageable, since
    /// its address is only used to find the two entries.
    ///
    /// # Errors
    ///
    /// It fails as [`copy_from`](Self::copy_from) does.
    #[doc(alias("omp_target_memcpy_async"))]
    #[track_caller]
    pub fn copy_from_async<'a>(
        &self,
        stream: &Stream,
        other: &Self,
        data: impl Mappable<'a>,
    ) -> Result<()> {
        self.context().scope(|| self.copy_via(Via { stream, wait: false }, other, data.into_host()))
    }

    /// Returns whether all of `data` lies in one entry, or needs none because it is empty or used in
    /// place.
    #[doc(alias("omp_target_is_present"))]
    pub fn is_present<'a>(&self, data: impl Mappable<'a>) -> bool {
        self.find(&data.into_host(), Map::TO.present()).is_ok()
    }

    /// Makes `buffer` the device's copy of `data`. Nothing is copied, and no exit removes the entry.
    /// Dropping `data` drops the buffer too.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` if any of `data` is mapped already or is only borrowed by a
    /// region, or if the buffer is empty, of another length or of another context. The error gives the
    /// buffer back.
    #[doc(alias("omp_target_associate_ptr"))]
    #[track_caller]
    pub fn associate<'a, D: Enterable<'a>>(
        &self,
        data: D,
        buffer: Buffer<D::Item>,
    ) -> Result<(), Refused<Buffer<D::Item>>> {
        let (host, len) = (data.into_host(), buffer.len());
        let (bytes, is_ours) = (len * size_of::<D::Item>(), buffer.context() == self.context());
        let entry = Entry::new(buffer.retyped(bytes));
        let added = self.context().scope(|| {
            if !is_ours || bytes != host.ready(false)?.bytes || bytes == 0 {
                return Err(Error::invalid(format!(
                    "the buffer must be of this context, as long as the data, and not empty; \
                     it has {len} elements, and the data has {}",
                    host.len
                )));
            }
            host.end_mappings_when_freed(self.context())?;
            self.with_table(&host.range(), |table| table.associate(&host.range(), &entry))
        });
        added.map_err(|error| {
            let buffer = entry.into_buffer().ok().expect("the table has not kept it");
            Refused::new(error, buffer.retyped(len))
        })
    }

    /// Takes back the buffer that was [associated](Self::associate) with `data`.
    ///
    /// # Errors
    ///
    /// It fails with `InvalidArgument` unless `data` is exactly the range that was associated, and with
    /// `InUse` while a region has it mapped.
    #[doc(alias("omp_target_disassociate_ptr"))]
    #[track_caller]
    pub fn disassociate<'a, D: Mappable<'a>>(&self, data: D) -> Result<Buffer<D::Item>> {
        let range = data.into_host().range();
        let take = |table: &mut Table<Entry>| {
            let entry = table.disassociate(&range)?;
            let address = entry.clone().whole().region().address();
            let (entry, error) = match check_alignment::<D::Item>(address, range.len()) {
                Err(error) => (entry, error),
                Ok(()) => match entry.into_buffer() {
                    Ok(buffer) => {
                        return Ok(Ok(buffer.retyped(range.len() / size_of::<D::Item>())));
                    }
                    Err(entry) => (
                        entry,
                        Error::refused(ErrorKind::InUse, "a region is still using the buffer"),
                    ),
                },
            };
            table.associate(&range, &entry).map(|()| Err(error))
        };
        self.context().scope(|| self.with_table(&range, take)?)
    }
}
