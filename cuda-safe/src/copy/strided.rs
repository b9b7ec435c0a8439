//! Copies between windows. Below the public call, every window counts bytes.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use cuda_sys::driver::{
    CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST, CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER, CUmemorytype,
};

use super::ends::{End, Side};
use super::route::from_any_context;
use super::staging::{Direction, Runs, Transfer};
use super::{Destination, Source, TO_PLAIN};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::{Memory, Region, Window};
use crate::raw::{Handle, driver};
use crate::stream::{Stream, as_transfer};
use crate::track::HostBorrow;

/// Bounds the temporary device memory.
const BAND_BYTES: usize = 64 << 20;

/// The driver takes no larger pitch.
const MOST_PITCH: usize = i32::MAX as usize;

impl Stream {
    /// Copies the elements of `src` in the window `from` to those of `dst` in `to`, and leaves the rest
    /// alone. It takes the same kinds of memory as [`copy`](Self::copy), and returns when that would.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if a window reaches past the end of
    /// its memory, and with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the extents
    /// differ or an array's window is not a part of [its own](crate::texture::Array::window). Otherwise
    /// it fails as [`copy`](Self::copy) does.
    #[doc(alias("cuMemcpy2DAsync", "cuMemcpy3DAsync", "cudaMemcpy2DAsync", "cudaMemcpy3DAsync"))]
    #[doc(alias("cudaMemcpy2D", "cudaMemcpy3D", "hipMemcpy2DAsync", "hipMemcpy3DAsync"))]
    #[doc(alias("cuMemcpy3DPeerAsync", "hipMemcpy2DToArray"))]
    #[track_caller]
    pub fn copy_window<S, D>(&self, src: &S, from: Window, dst: &mut D, to: Window) -> Result<()>
    where
        S: Source + ?Sized,
        D: Destination<Item = S::Item> + ?Sized,
    {
        if from.extent() != to.extent() {
            let (from, to) = (from.extent(), to.extent());
            return Err(Error::invalid(format!(
                "cannot copy a window of {from:?} into {to:?}; the extents must be equal"
            )));
        }
        let (src, dst) = (src.reading(), dst.writing());
        let dst_len = dst.as_reading().len();
        for (name, window, len) in [("source", from, src.len()), ("destination", to, dst_len)] {
            let end = window.span().end;
            if end > len {
                return Err(Error::refused(
                    ErrorKind::OutOfBounds,
                    format!("the window needs {end} elements, and the {name} has {len}"),
                ));
            }
        }
        let element = size_of::<S::Item>();
        if from.count() == 0 || element == 0 {
            return Ok(());
        }
        let ends = match [src.side(), dst.side()] {
            [Side::Flat(src), Side::Flat(dst)] => [src, dst],
            // SAFETY: both are borrowed, the second exclusively, and each holds its window.
            sides => return unsafe { self.copy_with_array(sides, [from, to], element) },
        };
        let (from, to) = (from.in_bytes(element), to.in_bytes(element));
        if let End::Plain(_) = ends[1] {
            self.check_live(TO_PLAIN)?;
        }
        let (ends, _borrow) =
            if self.is_capturing() { (ends, None) } else { on_host(ends, from, to)? };
        match ends {
            [End::Tracked(src), End::Tracked(dst)] => self.copy_strided(src, from, dst, to),
            // SAFETY: the plain end is borrowed, exclusively if it is written, and holds its window.
            [End::Plain(start), End::Tracked(dst)] => unsafe {
                as_transfer(|| {
                    self.stage_window(Direction::Up, Rows { start, window: from }, dst, to)
                })
            },
            // SAFETY: as above.
            [End::Tracked(src), End::Plain(start)] => unsafe {
                as_transfer(|| {
                    self.stage_window(Direction::Down, Rows { start, window: to }, src, from)
                })
            },
            [End::Plain(src), End::Plain(dst)] => {
                let [width, height, depth] = from.extent();
                for row in 0..height * depth {
                    // SAFETY: as above, and the GPU has finished with a pinned end.
                    unsafe {
                        let src = src.0.add(from.start_of_row(row));
                        ptr::copy_nonoverlapping(src, dst.0.add(to.start_of_row(row)), width);
                    }
                }
                Ok(())
            }
        }
    }

    /// The rows cross the bus packed, since a narrow row would cost a transfer of its own.
    ///
    /// # Safety
    ///
    /// The rows must be as [`Transfer::new`] asks.
    #[track_caller]
    unsafe fn stage_window(
        &self,
        direction: Direction,
        rows: Rows,
        device: Region<'_>,
        window: Window,
    ) -> Result<()> {
        if !window.has_gaps() {
            // SAFETY: the caller's promise.
            return unsafe { Transfer::new(self, direction, &rows, spanned(device, window)) }.run();
        }
        for (origin, extent) in bands(window.extent()) {
            let rows = Rows { window: rows.window.unchecked_part(origin, extent), ..rows };
            let (band, dense) = (window.unchecked_part(origin, extent), Window::new(extent)?);
            // SAFETY: the caller's promise, and all of the temporary is written before it is read.
            unsafe {
                if !band.has_gaps() {
                    self.stage_window(direction, rows, device, band)?;
                    continue;
                }
                let temporary = self.uninit::<u8>(dense.count())?;
                let packed = temporary.view().region;
                if direction == Direction::Down {
                    self.copy_strided(device, band, packed, dense)?;
                }
                Transfer::new(self, direction, &rows, packed).run()?;
                if direction == Direction::Up {
                    self.copy_strided(packed, dense, device, band)?;
                }
            }
        }
        Ok(())
    }

    #[track_caller]
    fn copy_strided(
        &self,
        src: Region<'_>,
        from: Window,
        dst: Region<'_>,
        to: Window,
    ) -> Result<()> {
        let [width, height, depth] = from.extent();
        if !from.has_gaps() && !to.has_gaps() {
            return self.copy_tracked(spanned(src, from), spanned(dst, to));
        }
        if from.row_pitch().max(to.row_pitch()) > MOST_PITCH {
            for row in 0..height * depth {
                let (from, to) = (from.start_of_row(row), to.start_of_row(row));
                self.copy_tracked(src.part(from, width), dst.part(to, width))?;
            }
            return Ok(());
        }

        let (src, dst) = (spanned(src, from), spanned(dst, to));
        macro_rules! describe {
            ($ty:ident { $($field:ident: $value:expr),* }) => {
                $ty {
                    srcMemoryType: memory_type(src),
                    srcHost: src.host(),
                    srcDevice: src.address(),
                    srcPitch: from.row_pitch(),
                    srcHeight: from.rows_per_plane(),
                    dstMemoryType: memory_type(dst),
                    dstHost: dst.host(),
                    dstDevice: dst.address(),
                    dstPitch: to.row_pitch(),
                    dstHeight: to.rows_per_plane(),
                    WidthInBytes: width,
                    Height: height,
                    Depth: depth,
                    $($field: $value,)*
                    ..Default::default()
                }
            };
        }
        let contexts = [src.context(), dst.context()];
        let on_devices = !src.is_pinned() && !dst.is_pinned();
        let accesses = [src.access(false), dst.access(true)];
        let accesses = if on_devices { from_any_context(accesses) } else { accesses };
        if on_devices && self.is_capturing() {
            self.reach_for_graph([src, dst])?;
        }
        if !on_devices || contexts == [self.context(); 2] || self.is_capturing() {
            let copy = describe!(CUDA_MEMCPY3D {});
            // SAFETY: each window lies in its region, and those are tracked and disjoint.
            return self
                .submit(accesses, &[], |raw| unsafe { driver!(cuMemcpy3DAsync(&copy, raw)) });
        }
        let [from_ctx, to_ctx] = contexts.map(|ctx| ctx.as_raw());
        let copy = describe!(CUDA_MEMCPY3D_PEER { srcContext: from_ctx, dstContext: to_ctx });
        // SAFETY: as above.
        self.submit(accesses, &[], |raw| unsafe { driver!(cuMemcpy3DPeerAsync(&copy, raw)) })
    }
}

/// Between a plain end and a pinned one the host does the work, so it waits and treats both as plain.
#[track_caller]
fn on_host(
    ends: [End<'_>; 2],
    from: Window,
    to: Window,
) -> Result<([End<'_>; 2], Option<HostBorrow>)> {
    let plain = |region: Region<'_>| End::Plain(Handle(region.host().cast()));
    Ok(match ends {
        [src @ End::Plain(_), End::Tracked(pinned)] if pinned.is_pinned() => {
            ([src, plain(pinned)], spanned(pinned, to).borrow_on_host(true)?)
        }
        [End::Tracked(pinned), dst @ End::Plain(_)] if pinned.is_pinned() => {
            ([plain(pinned), dst], spanned(pinned, from).borrow_on_host(false)?)
        }
        _ => (ends, None),
    })
}

pub(super) fn spanned(region: Region<'_>, window: Window) -> Region<'_> {
    region.part(window.offset(), window.span().len())
}

pub(super) fn memory_type(region: Region<'_>) -> CUmemorytype {
    if region.is_pinned() { CU_MEMORYTYPE_HOST } else { CU_MEMORYTYPE_DEVICE }
}

/// Cuts a box into origins and extents: whole planes if they fit in a band, or else whole rows.
pub(super) fn bands(
    [width, height, depth]: [usize; 3],
) -> impl Iterator<Item = ([usize; 3], [usize; 3])> {
    let rows = (BAND_BYTES / width).clamp(1, height);
    let planes = (BAND_BYTES / (width * height)).clamp(1, depth);
    (0..depth).step_by(planes).flat_map(move |z| {
        let band =
            move |y: usize| ([0, y, z], [width, rows.min(height - y), planes.min(depth - z)]);
        (0..height).step_by(rows).map(band)
    })
}

/// A window of plain memory, whose rows are laid one after another on the device.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub(super) start: Handle<*mut u8>,
    pub(super) window: Window,
}

impl Runs for Rows {
    fn each(&self, range: Range<usize>, visit: &mut dyn FnMut(Range<usize>, *mut u8)) {
        let window = self.window;
        let width = if window.has_gaps() { window.extent()[0] } else { window.count() };
        for row in range.start / width..range.end.div_ceil(width) {
            let cut = range.start.max(row * width)..range.end.min((row + 1) * width);
            let index = window.start_of_row(row) + cut.start - row * width;
            visit(cut, self.start.0.wrapping_add(index));
        }
    }
}
