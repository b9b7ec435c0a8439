//! Rectangles and boxes within flat memory.

use std::ops::Range;

use bytemuck::Pod;

use super::Buffer;
use crate::error::{Error, ErrorKind, Result};
use crate::stream::Stream;

/// What [`Stream::pitched`] aligns rows to. It suits textures and wide loads on every GPU.
const ROW_ALIGNMENT: usize = 512;

/// A line, rectangle or box of elements within a flat slice or buffer.
///
/// Sizes and positions are arrays of one to three numbers, width first, and count elements.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::{Context, Window};
///
/// let stream = Context::primary(0)?.new_stream()?;
/// let image = [1, 2, 3, 4, 5, 6, 7, 8, 9];
/// let (mut tile, in_tile) = stream.pitched::<u8>([2, 2])?;
/// stream.copy_window(&image, Window::new([3, 3])?.part([1, 1], [2, 2])?, &mut tile, in_tile)?;
///
/// let mut back = [0; 4];
/// stream.copy_window(&tile, in_tile, &mut back, Window::new([2, 2])?)?;
/// assert_eq!(back, [5, 6, 8, 9]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    offset: usize,
    extent: [usize; 3],
    row_pitch: usize,
    /// How many rows lie between the starts of two planes.
    rows: usize,
}

/// A size or a position, width first: an array of one, two or three numbers.
pub trait Axes: sealed::Sealed {}

mod sealed {
    pub trait Sealed: Copy + std::fmt::Debug {
        fn in_three(self, rest: usize) -> [usize; 3];
    }
}

macro_rules! axes {
    ($($count:literal),*) => {$(
        impl Axes for [usize; $count] {}

        impl sealed::Sealed for [usize; $count] {
            #[inline]
            fn in_three(self, rest: usize) -> [usize; 3] {
                [0, 1, 2].map(|axis| self.get(axis).copied().unwrap_or(rest))
            }
        }
    )*};
}

axes!(1, 2, 3);

/// The size with 1 for each axis that it lacks, and how many it has.
#[inline]
pub(crate) fn axes_of(size: impl Axes) -> ([usize; 3], usize) {
    (size.in_three(1), size_of_val(&size) / size_of::<usize>())
}

impl Window {
    /// Creates a window over all of an array whose rows follow each other with no gap.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the size overflows.
    #[track_caller]
    pub fn new(extent: impl Axes) -> Result<Self> {
        Self::pitched(extent, extent.in_three(1)[0])
    }

    /// Creates a window over all of an array whose rows start `row_pitch` elements apart.
    ///
    /// # Errors
    ///
    /// It fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the pitch is less than
    /// the width, or the size overflows.
    #[track_caller]
    pub fn pitched(extent: impl Axes, row_pitch: usize) -> Result<Self> {
        let [width, height, depth] = extent.in_three(1);
        if row_pitch < width {
            return Err(Error::invalid(format!(
                "the pitch of {row_pitch} is less than the width of {width}"
            )));
        }
        if row_pitch.checked_mul(height).and_then(|plane| plane.checked_mul(depth)).is_none() {
            return Err(Error::invalid(format!("the size of {extent:?} overflows")));
        }
        Ok(Self { offset: 0, extent: [width, height, depth], row_pitch, rows: height })
    }

    /// For an extent whose size is known not to overflow.
    pub(crate) fn dense(extent: [usize; 3]) -> Self {
        Self { offset: 0, extent, row_pitch: extent[0], rows: extent[1] }
    }

    /// Where it starts, if it is a part of an array of that extent. It must not be empty.
    pub(crate) fn origin_in(self, whole @ [width, height, _]: [usize; 3]) -> Option<[usize; 3]> {
        let origin =
            [self.offset % width, self.offset / width % height, self.offset / width / height];
        let part = Self::dense(whole).part(origin, self.extent).ok()?;
        let same_rows = self.row_pitch == width || self.extent[1..] == [1, 1];
        (same_rows && part.span() == self.span()).then_some(origin)
    }

    /// Returns the part that starts at `origin`. Axes left out start at 0 and have size 1.
    ///
    /// # Errors
    ///
    /// It fails with [`OutOfBounds`](crate::ErrorKind::OutOfBounds) if the part does not lie within
    /// this window.
    #[track_caller]
    pub fn part<A: Axes>(self, origin: A, extent: A) -> Result<Self> {
        let (from, size) = (origin.in_three(0), extent.in_three(1));
        let fits = |axis: usize| {
            from[axis].checked_add(size[axis]).is_some_and(|end| end <= self.extent[axis])
        };
        if !(0..3).all(fits) {
            let whole = self.extent;
            return Err(Error::refused(
                ErrorKind::OutOfBounds,
                format!("a part of {extent:?} at {origin:?} does not lie within {whole:?}"),
            ));
        }
        Ok(self.unchecked_part(from, size))
    }

    pub(crate) fn unchecked_part(self, origin: [usize; 3], extent: [usize; 3]) -> Self {
        // An empty part may start past the end.
        let offset = if extent.contains(&0) { 0 } else { self.index_of(origin) };
        Self { offset, extent, ..self }
    }

    /// Returns the width, height and depth.
    pub fn extent(self) -> [usize; 3] {
        self.extent
    }

    /// Returns the index of its first element.
    pub fn offset(self) -> usize {
        self.offset
    }

    /// Returns the elements from the start of one row to the start of the next.
    pub fn row_pitch(self) -> usize {
        self.row_pitch
    }

    /// Returns the elements from the start of one plane to the start of the next.
    pub fn plane_pitch(self) -> usize {
        self.row_pitch * self.rows
    }

    pub(crate) fn rows_per_plane(self) -> usize {
        self.rows
    }

    pub(crate) fn index_of(self, [x, y, z]: [usize; 3]) -> usize {
        self.offset + z * self.plane_pitch() + y * self.row_pitch + x
    }

    /// Where a row starts, counting rows through all the planes.
    pub(crate) fn start_of_row(self, row: usize) -> usize {
        self.index_of([0, row % self.extent[1], row / self.extent[1]])
    }

    pub(crate) fn count(self) -> usize {
        if self.extent.contains(&0) { 0 } else { self.extent.iter().product() }
    }

    /// From its first element to its last.
    pub(crate) fn span(self) -> Range<usize> {
        if self.count() == 0 {
            return 0..0;
        }
        self.offset..self.index_of(self.extent.map(|size| size - 1)) + 1
    }

    pub(crate) fn has_gaps(self) -> bool {
        self.span().len() != self.count()
    }

    /// The same in bytes. It must not be empty, and its span must fit in memory.
    pub(crate) fn in_bytes(self, element: usize) -> Self {
        let [width, height, depth] = self.extent;
        // A pitch that is never stepped over may be too large to convert.
        let row_pitch = if height == 1 && depth == 1 { width } else { self.row_pitch };
        Self {
            offset: self.offset * element,
            extent: [width * element, height, depth],
            row_pitch: row_pitch * element,
            rows: if depth == 1 { height } else { self.rows },
        }
    }
}

impl Stream {
    /// Allocates a zeroed array of two or three dimensions, with each row padded to a multiple of
    /// 512 bytes. The window gives the [pitch](Window::row_pitch) for kernels.
    ///
    /// # Errors
    ///
    /// It fails as [`zeros`](Self::zeros) does.
    #[doc(alias("cuMemAllocPitch", "cudaMallocPitch", "cudaMalloc3D", "hipMallocPitch"))]
    #[track_caller]
    pub fn pitched<T: Pod>(&self, extent: impl Axes) -> Result<(Buffer<T>, Window)> {
        let extent = extent.in_three(1);
        let step = ROW_ALIGNMENT >> size_of::<T>().trailing_zeros().min(ROW_ALIGNMENT.ilog2());
        let Some(row_pitch) = extent[0].checked_next_multiple_of(step) else {
            return Err(Error::invalid(format!("the size of {extent:?} overflows")));
        };
        let window = Window::pitched(extent, row_pitch)?;
        Ok((self.zeros(window.plane_pitch() * extent[2])?, window))
    }
}
