//! Many small copies as one: packed into a single transfer, and put in place by a kernel.
#![allow(unsafe_code)]

use std::ops::Range;

use super::batch_kernel::{BatchCopyKernel, Entry};
use super::ends::End;
use super::staging::{Direction, Runs, Transfer};
use super::{Destination, Source, TO_PLAIN, check_lengths};
use crate::error::Result;
use crate::memory::{Memory, Region};
use crate::raw::Handle;
use crate::stream::{Stream, as_transfer};
use crate::track::Access;

/// A larger piece gains nothing from packing, and is copied by itself.
const LARGEST: usize = 1 << 20;

/// With fewer pieces, the kernel costs more than the calls that it saves.
const FEWEST: usize = 4;

/// The most that one block of the kernel moves.
const ENTRY_BYTES: usize = 32 << 10;

/// Bounds the temporary device memory.
const ROUND_BYTES: usize = 32 << 20;

/// What the kernel moves at a time, when both addresses allow.
const WORD: usize = 16;

impl Stream {
    /// [Copies](Self::copy) each source into its destination, at far less cost than a call for each.
    ///
    /// Small pieces, of any length and alignment, travel together, and one kernel puts them in place.
    /// It returns when `copy` would. The first batch of a context loads the kernel, which may wait for
    /// the device.
    ///
    /// ```
    /// # cuda_sim::install_if_no_gpu();
    /// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
    /// let rows = vec![vec![1, 2], vec![3, 4], vec![5, 6], vec![7, 8]];
    /// let mut table = stream.zeros::<i32>(8)?;
    /// stream.copy_batch(rows.iter().rev().zip(table.chunks_mut(2)?))?;
    /// assert_eq!(stream.download(&table)?, [7, 8, 5, 6, 3, 4, 1, 2]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the lengths of any pair differ, it fails with
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) and copies nothing. Otherwise it fails as
    /// [`copy`](Self::copy) does, or with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is no
    /// room to pack the pieces, and some pairs may have been copied.
    #[doc(alias("cuMemcpyBatchAsync", "cudaMemcpyBatchAsync", "hipMemcpyBatchAsync"))]
    #[track_caller]
    pub fn copy_batch<S, D>(&self, pairs: impl IntoIterator<Item = (S, D)>) -> Result<()>
    where
        S: Source,
        D: Destination<Item = S::Item>,
    {
        let mut pairs: Vec<(S, D)> = pairs.into_iter().collect();
        let (few, mut pieces) = (pairs.len() < FEWEST, Vec::with_capacity(pairs.len()));
        // Nothing is copied until every pair has been checked.
        let mut unpacked = Vec::new();
        for (index, (src, dst)) in pairs.iter_mut().enumerate() {
            let (src, dst) = (S::reading(src), dst.writing());
            let to = dst.as_reading().side().flat();
            if let Some(End::Plain(_)) = to {
                self.check_live(TO_PLAIN)?;
            }
            check_lengths(src, &dst)
                .map_err(|e| e.with_note(format!("in pair {index} of a batch")))?;
            let (from, bytes) = (src.side().flat(), src.len() * size_of::<S::Item>());
            if few
                || bytes == 0
                || bytes > LARGEST
                || !from.zip(to).is_some_and(|e| self.can_pack(e.into()))
            {
                unpacked.push((src, dst));
            } else if let Some((src, dst)) = from.zip(dst.side().flat()) {
                pieces.push(Piece { src, dst, bytes });
            }
        }
        for (src, dst) in unpacked {
            self.copy_ends(src, dst)?;
        }
        let mut rest = &pieces[..];
        while !rest.is_empty() {
            let mut total = 0;
            let fits = |piece: &&Piece<'_>| {
                total += piece.bytes + WORD + size_of::<Entry>();
                total <= ROUND_BYTES
            };
            let (round, later) = rest.split_at(rest.iter().take_while(fits).count());
            self.context().scope(|| match (round[0].src, round[0].dst) {
                (End::Tracked(_), End::Tracked(_)) => self.copy_round(round),
                _ => as_transfer(|| self.copy_round(round)),
            })?;
            rest = later;
        }
        Ok(())
    }

    /// Whether the kernel can reach the tracked ends, and the host cannot simply do it all.
    fn can_pack(&self, ends: [End<'_>; 2]) -> bool {
        let reachable = |region: Region<'_>| {
            region.access(false).is_some_and(|a| a.is_reachable_from(self.context()))
        };
        match ends {
            [End::Tracked(src), End::Tracked(dst)] => reachable(src) && reachable(dst),
            [End::Tracked(end), _] | [_, End::Tracked(end)] => !end.is_pinned() && reachable(end),
            _ => false,
        }
    }

    /// The pieces are all of one kind, since their ends are of one type.
    fn copy_round(&self, pieces: &[Piece<'_>]) -> Result<()> {
        let function = BatchCopyKernel::function(self.context())?;
        let entries: usize = pieces.iter().map(|piece| piece.bytes.div_ceil(ENTRY_BYTES)).sum();
        let table_bytes = (entries * size_of::<Entry>()).next_multiple_of(WORD);
        let down = matches!(pieces[0].dst, End::Plain(_));
        // A download's packed bytes travel without the table.
        let start = if down { table_bytes } else { 0 };
        let mut packed = Packed::new(pieces, table_bytes - start);

        // SAFETY: the table is uploaded, and the rest written or cleared, before either is read.
        let mut temporary = unsafe { self.uninit::<u8>(start + packed.len)? };
        let mut table = packed.table(pieces, temporary.as_raw() + start as u64, entries);
        if down {
            self.copy_in(super::bytes(&table), temporary.slice(..size_of_val(&table[..]))?.region)?;
            if packed.has_gaps {
                self.fill(&mut temporary.slice_mut(start..)?, 0)?;
            }
        } else {
            packed.runs.insert(0, (0..size_of_val(&table[..]), Handle(table.as_mut_ptr().cast())));
            // SAFETY: the runs are the table and the sources, which are all borrowed.
            unsafe { Transfer::new(self, Direction::Up, &packed, temporary.view().region) }
                .run()?;
        }

        let whole = temporary.view().region;
        // SAFETY: each entry lies within its piece and the temporary, and all of those are tracked.
        self.submit([whole.access(true)], &accesses(pieces), |raw| unsafe {
            BatchCopyKernel::launch(function, raw, whole.address(), entries as u32)
        })?;
        if down {
            // SAFETY: the runs are the destinations, which are borrowed exclusively.
            unsafe { Transfer::new(self, Direction::Down, &packed, whole.part(start, packed.len)) }
                .run()?;
        }
        Ok(())
    }
}

struct Piece<'a> {
    src: End<'a>,
    dst: End<'a>,
    bytes: usize,
}

/// The plain ends of some pieces, laid one after another.
struct Packed {
    runs: Vec<(Range<usize>, Handle<*mut u8>)>,
    len: usize,
    has_gaps: bool,
}

impl Packed {
    /// Each run gets the alignment of its tracked end, so that the kernel can move whole words.
    fn new(pieces: &[Piece<'_>], start: usize) -> Self {
        let runs = Vec::with_capacity(pieces.len() + 1);
        let mut packed = Self { runs, len: start, has_gaps: false };
        for piece in pieces {
            if let (End::Plain(plain), End::Tracked(end)) | (End::Tracked(end), End::Plain(plain)) =
                (piece.src, piece.dst)
            {
                let gap = (end.address() as usize).wrapping_sub(packed.len) % WORD;
                let place = packed.len + gap..packed.len + gap + piece.bytes;
                (packed.len, packed.has_gaps) = (place.end, packed.has_gaps || gap > 0);
                packed.runs.push((place, plain));
            }
        }
        packed
    }

    /// What the kernel must do, once the packed bytes are at `address`.
    fn table(&self, pieces: &[Piece<'_>], address: u64, entries: usize) -> Vec<Entry> {
        let mut table = Vec::with_capacity(entries);
        for (index, piece) in pieces.iter().enumerate() {
            let [to, from] = [piece.dst, piece.src].map(|end| match end {
                End::Plain(_) => address + self.runs[index].0.start as u64,
                End::Tracked(region) => region.address(),
            });
            for offset in (0..piece.bytes).step_by(ENTRY_BYTES) {
                let len = ENTRY_BYTES.min(piece.bytes - offset);
                table.push([to + offset as u64, from + offset as u64, len as u64]);
            }
        }
        table
    }
}

impl Runs for Packed {
    fn each(&self, range: Range<usize>, visit: &mut dyn FnMut(Range<usize>, *mut u8)) {
        let first = self.runs.partition_point(|(place, _)| place.end <= range.start);
        for (place, plain) in self.runs[first..].iter().take_while(|run| run.0.start < range.end) {
            let cut = place.start.max(range.start)..place.end.min(range.end);
            visit(cut.clone(), plain.0.wrapping_add(cut.start - place.start));
        }
    }
}

/// The accesses of the pieces, with neighbours joined.
fn accesses<'a>(pieces: &[Piece<'a>]) -> Vec<Access<'a>> {
    let tracked = |end: End<'a>| if let End::Tracked(region) = end { Some(region) } else { None };
    let reads = pieces.iter().filter_map(|piece| tracked(piece.src)?.access(false));
    let writes = pieces.iter().filter_map(|piece| tracked(piece.dst)?.overwrite());
    let mut all = Vec::with_capacity(pieces.len());
    all.extend(reads.chain(writes));
    // Whole buffers have no neighbours, and sorting them would be a third of the host's work.
    if all.iter().all(|access| access.end - access.start == access.tracker.bytes) {
        return all;
    }
    let key = |access: &Access<'_>| (access.tracker.key(), access.write);
    all.sort_unstable_by_key(|access| (key(access), access.start));
    all.dedup_by(|next, span| {
        let joins = key(next) == key(span) && next.start <= span.end && next.length == span.length;
        if joins {
            span.end = span.end.max(next.end);
        }
        joins
    });
    all
}
