//! Copies that have an array at one end or both. Below the first call, x counts bytes.
#![allow(unsafe_code)]

use cuda_sys::driver::{CU_MEMORYTYPE_ARRAY, CUDA_MEMCPY3D};

use super::TO_PLAIN;
use super::ends::{End, Side};
use super::staging::{Direction, Transfer};
use super::strided::{Rows, bands, memory_type, spanned};
use crate::error::{Error, Result};
use crate::memory::array::Level;
use crate::memory::{Memory, Region, Window};
use crate::quirks::widest_row_from_array;
use crate::raw::driver;
use crate::stream::{Stream, as_transfer};

/// An end that the GPU can reach.
#[derive(Clone, Copy)]
enum Place<'a> {
    Flat(Region<'a>, Window),
    Array(Level<'a>, [usize; 3]),
}

impl Place<'_> {
    fn has_loose_planes(self) -> bool {
        matches!(self, Self::Array(level, _) if level.has_loose_planes())
    }

    /// The part of it that lies at `origin`.
    fn part(self, origin: [usize; 3], extent: [usize; 3]) -> Self {
        match self {
            Self::Flat(region, window) => Self::Flat(region, window.unchecked_part(origin, extent)),
            Self::Array(level, at) => {
                Self::Array(level, [0, 1, 2].map(|axis| at[axis] + origin[axis]))
            }
        }
    }
}

impl Stream {
    /// # Safety
    ///
    /// As for [`copy_with_array`](Self::copy_with_array), and both sides must have one length.
    #[track_caller]
    pub(super) unsafe fn copy_whole_array(
        &self,
        sides: [Side<'_>; 2],
        element: usize,
    ) -> Result<()> {
        let extent = match sides {
            [Side::Array(src), Side::Array(dst)] if src.extent() != dst.extent() => {
                let (from, to) = (src.extent(), dst.extent());
                return Err(Error::invalid(format!(
                    "cannot copy an array of {from:?} into {to:?}; use `copy_window` for a part"
                )));
            }
            [Side::Array(level), _] | [_, Side::Array(level)] => level.extent(),
            _ => unreachable!("one side is an array"),
        };
        // SAFETY: the caller's promise.
        unsafe { self.copy_with_array(sides, [Window::dense(extent); 2], element) }
    }

    /// # Safety
    ///
    /// One side must be an array. The windows must have one extent, which is not empty. A flat
    /// side must hold its window, and a plain one be borrowed, exclusively if it is the second.
    #[track_caller]
    pub(super) unsafe fn copy_with_array(
        &self,
        [src, dst]: [Side<'_>; 2],
        [from, to]: [Window; 2],
        element: usize,
    ) -> Result<()> {
        let extent = from.in_bytes(element).extent();
        self.context().scope(|| match (place(src, from, element)?, place(dst, to, element)?) {
            (Ok(src), Ok(dst)) => self.copy_box(src, dst, extent),
            // SAFETY: the caller's promise.
            (Err(rows), Ok(array)) => unsafe {
                as_transfer(|| self.stage_array(Direction::Up, rows, array))
            },
            (Ok(array), Err(rows)) => {
                self.check_live(TO_PLAIN)?;
                // SAFETY: the caller's promise.
                unsafe { as_transfer(|| self.stage_array(Direction::Down, rows, array)) }
            }
            (Err(_), Err(_)) => unreachable!("one side is an array"),
        })
    }

    /// Goes by way of flat device memory, which plain memory has a fast path to.
    ///
    /// # Safety
    ///
    /// The rows must be as [`Transfer::new`] asks.
    unsafe fn stage_array(&self, direction: Direction, rows: Rows, array: Place<'_>) -> Result<()> {
        for (origin, extent) in bands(rows.window.extent()) {
            let rows = Rows { window: rows.window.unchecked_part(origin, extent), ..rows };
            let (band, dense) = (array.part(origin, extent), Window::dense(extent));
            // SAFETY: the caller's promise, and all of the temporary is written before it is read.
            unsafe {
                let temporary = self.uninit::<u8>(dense.count())?;
                let packed = temporary.view().region;
                if direction == Direction::Down {
                    self.copy_box(band, Place::Flat(packed, dense), extent)?;
                }
                Transfer::new(self, direction, &rows, packed).run()?;
                if direction == Direction::Up {
                    self.copy_box(Place::Flat(packed, dense), band, extent)?;
                }
            }
        }
        Ok(())
    }

    /// Queues setting these levels to zero. The driver has no call for that.
    pub(crate) fn clear_levels<'a>(
        &self,
        levels: impl Iterator<Item = Level<'a>>,
        element: usize,
    ) -> Result<()> {
        let pieces: Vec<_> = levels
            .flat_map(|level| {
                let whole = Window::dense(level.extent()).in_bytes(element).extent();
                bands(whole).map(move |(origin, extent)| {
                    (Place::Array(level, origin), Window::dense(extent))
                })
            })
            .collect();
        let zeros =
            self.zeros::<u8>(pieces.iter().map(|(_, dense)| dense.count()).fold(0, usize::max))?;
        pieces.into_iter().try_for_each(|(band, dense)| {
            as_transfer(|| {
                self.copy_box(Place::Flat(zeros.view().region, dense), band, dense.extent())
            })
        })
    }

    /// Cuts the box where the driver cannot take it whole.
    fn copy_box(&self, src: Place<'_>, dst: Place<'_>, extent: [usize; 3]) -> Result<()> {
        if let (Place::Array(src, _), Place::Array(dst, _)) = (src, dst)
            && src.as_raw() == dst.as_raw()
        {
            return Err(Error::invalid(
                "a level of an array cannot be copied into itself; copy by way of a buffer",
            ));
        }
        if [src, dst].iter().any(|end| matches!(end, Place::Array(level, _) if level.is_lent())) {
            self.check_live("a copy of an OpenGL image")?;
        }
        let [width, height, depth] = extent;
        let planes = if src.has_loose_planes() || dst.has_loose_planes() { 1 } else { depth };
        let strip = match (src, dst) {
            (Place::Array(_, [x, ..]), Place::Flat(region, window)) => widest_row_from_array([
                x,
                window.row_pitch(),
                spanned(region, window).address() as usize,
            ]),
            _ => width,
        };
        for z in (0..depth).step_by(planes) {
            for x in (0..width).step_by(strip) {
                let (origin, part) = ([x, 0, z], [strip.min(width - x), height, planes]);
                self.copy_piece(src.part(origin, part), dst.part(origin, part), part)?;
            }
        }
        Ok(())
    }

    fn copy_piece(
        &self,
        src: Place<'_>,
        dst: Place<'_>,
        [width, height, depth]: [usize; 3],
    ) -> Result<()> {
        let mut copy = CUDA_MEMCPY3D {
            WidthInBytes: width,
            Height: height,
            Depth: depth,
            ..Default::default()
        };
        let read = match src {
            Place::Array(level, [x, y, z]) => {
                (copy.srcMemoryType, copy.srcXInBytes, copy.srcY) = (CU_MEMORYTYPE_ARRAY, x, y);
                (copy.srcArray, copy.srcZ) = level.plane(z);
                Some(level.access(false))
            }
            Place::Flat(region, window) => {
                let region = spanned(region, window);
                (copy.srcMemoryType, copy.srcPitch) = (memory_type(region), window.row_pitch());
                (copy.srcHost, copy.srcDevice) = (region.host(), region.address());
                copy.srcHeight = window.rows_per_plane();
                region.access(false)
            }
        };
        let write = match dst {
            Place::Array(level, [x, y, z]) => {
                (copy.dstMemoryType, copy.dstXInBytes, copy.dstY) = (CU_MEMORYTYPE_ARRAY, x, y);
                (copy.dstArray, copy.dstZ) = level.plane(z);
                Some(level.access(true))
            }
            Place::Flat(region, window) => {
                let region = spanned(region, window);
                (copy.dstMemoryType, copy.dstPitch) = (memory_type(region), window.row_pitch());
                (copy.dstHost, copy.dstDevice) = (region.host(), region.address());
                copy.dstHeight = window.rows_per_plane();
                region.access(true)
            }
        };
        // SAFETY: each end holds the box, and they are tracked and disjoint.
        self.submit([read, write], &[], |raw| unsafe { driver!(cuMemcpy3DAsync(&copy, raw)) })
    }
}

/// The inner `Err` is plain memory.
fn place(side: Side<'_>, window: Window, element: usize) -> Result<Result<Place<'_>, Rows>> {
    Ok(match side {
        Side::Flat(End::Plain(start)) => Err(Rows { start, window: window.in_bytes(element) }),
        Side::Flat(End::Tracked(region)) => Ok(Place::Flat(region, window.in_bytes(element))),
        Side::Array(level) => {
            let whole = level.extent();
            let foreign = || {
                Error::invalid(format!(
                    "the window is not a part of the array's {whole:?}; cut it from `Array::window`"
                ))
            };
            let [x, y, z] = window.origin_in(whole).ok_or_else(foreign)?;
            Ok(Place::Array(level, [x * element, y, z]))
        }
    })
}
