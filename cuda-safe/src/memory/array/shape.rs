//! The kinds and sizes of arrays.

use cuda_sys::driver::*;

use super::Texel;
use super::format::Format;
use crate::error::{Error, Result};
use crate::memory::{Axes, axes_of};

pub(crate) const FACES: usize = 6;

/// The kind and the size of an [`Array`](crate::texture::Array).
///
/// ```
/// use cuda_safe::texture::Shape;
///
/// assert_eq!(Shape::new([640, 480]).extent(), [640, 480, 1]);
/// assert_eq!(Shape::new([256]).layers(8).extent(), [256, 1, 8]);
/// assert_eq!(Shape::cubemap(64).mipmapped().extent(), [64, 64, 6]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// With 1 for an axis that it lacks.
    size: [usize; 3],
    axes: usize,
    cubemap: bool,
    layers: Option<usize>,
    levels: Levels,
    color_attachment: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Levels {
    Plain,
    Exactly(usize),
    All,
}

impl Shape {
    /// Describes a line, a rectangle or a box, width first.
    pub fn new(size: impl Axes) -> Self {
        let (size, axes) = axes_of(size);
        Self {
            size,
            axes,
            cubemap: false,
            layers: None,
            levels: Levels::Plain,
            color_attachment: false,
        }
    }

    /// Describes the six square faces of a cube, in the order +x, −x, +y, −y, +z, −z.
    pub fn cubemap(side: usize) -> Self {
        Self { cubemap: true, ..Self::new([side, side]) }
    }

    /// Makes it a layered array of that many lines, rectangles or cubes, which filtering never blends.
    #[must_use]
    pub fn layers(self, layers: usize) -> Self {
        Self { layers: Some(layers), ..self }
    }

    /// Gives it that many mipmap levels, each half the size of the one before, rounded down.
    #[must_use]
    pub fn levels(self, levels: usize) -> Self {
        Self { levels: Levels::Exactly(levels), ..self }
    }

    /// Gives it every mipmap level, down to a single element.
    #[must_use]
    pub fn mipmapped(self) -> Self {
        Self { levels: Levels::All, ..self }
    }

    /// Sets whether the API that it is [imported](crate::external) from can render into it, which
    /// changes its layout.
    #[doc(alias = "CUDA_ARRAY3D_COLOR_ATTACHMENT")]
    #[must_use]
    pub fn color_attachment(self, color_attachment: bool) -> Self {
        Self { color_attachment, ..self }
    }

    /// Returns the width, height and depth of the first level, as copies see it. Layers and faces are
    /// depth.
    pub fn extent(self) -> [usize; 3] {
        let [width, height, depth] = self.size;
        let faces = if self.cubemap { FACES } else { 1 };
        [width, height, depth.saturating_mul(faces).saturating_mul(self.layers.unwrap_or(1))]
    }

    pub(crate) fn most_levels(self) -> usize {
        self.size.into_iter().fold(1, usize::max).ilog2() as usize + 1
    }

    /// How many it has, unless it is not mipmapped.
    pub(crate) fn level_count(self) -> Option<usize> {
        match self.levels {
            Levels::Plain => None,
            Levels::Exactly(levels) => Some(levels),
            Levels::All => Some(self.most_levels()),
        }
    }

    /// That of one level alone.
    pub(crate) fn of_level(self, level: usize) -> Self {
        Self { size: self.size.map(|size| (size >> level).max(1)), levels: Levels::Plain, ..self }
    }

    pub(crate) fn axes(self) -> usize {
        self.axes
    }

    pub(crate) fn is_cubemap(self) -> bool {
        self.cubemap
    }

    pub(crate) fn is_rectangle(self) -> bool {
        self.axes == 2 && !self.cubemap && self.layers.is_none()
    }

    /// It fails if no device could have such an array.
    #[track_caller]
    pub(crate) fn describe<T: Texel>(self) -> Result<CUDA_ARRAY3D_DESCRIPTOR> {
        let (extent @ [width, height, depth], most) = (self.extent(), self.most_levels());
        let bytes = extent.into_iter().try_fold(size_of::<T>(), usize::checked_mul);
        if extent.contains(&0) {
            return Err(Error::invalid(format!("an array of {extent:?} would be empty")));
        } else if bytes.is_none() || extent.iter().any(|size| i32::try_from(*size).is_err()) {
            return Err(Error::invalid(format!("the size of {extent:?} overflows")));
        } else if self.axes == 3 && self.layers.is_some() {
            return Err(Error::invalid("an array of three dimensions cannot have layers"));
        } else if let Some(levels) = self.level_count().filter(|n| !(1..=most).contains(n)) {
            return Err(Error::invalid(format!(
                "an array of {extent:?} has 1 to {most} levels, not {levels}"
            )));
        }
        let flags = [
            (self.layers.is_some(), CUDA_ARRAY3D_LAYERED),
            (self.cubemap, CUDA_ARRAY3D_CUBEMAP),
            (self.color_attachment, CUDA_ARRAY3D_COLOR_ATTACHMENT),
        ];
        let deep = self.axes == 3 || self.cubemap || self.layers.is_some();
        Ok(CUDA_ARRAY3D_DESCRIPTOR {
            Width: width,
            Height: if self.axes > 1 { height } else { 0 },
            Depth: if deep { depth } else { 0 },
            Format: Format::of::<T>().channel,
            NumChannels: Format::of::<T>().channels,
            Flags: flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum(),
        })
    }

    /// The reverse of [`describe`](Self::describe), for one level.
    pub(crate) fn described_by(raw: &CUDA_ARRAY3D_DESCRIPTOR) -> Self {
        let has = |flag: u32| raw.Flags & flag != 0;
        let (shape, faces) = match [raw.Width, raw.Height, raw.Depth] {
            [side, ..] if has(CUDA_ARRAY3D_CUBEMAP) => (Self::cubemap(side), FACES),
            [width, 0, _] => (Self::new([width]), 1),
            [width, height, depth] if depth == 0 || has(CUDA_ARRAY3D_LAYERED) => {
                (Self::new([width, height]), 1)
            }
            size => (Self::new(size), 1),
        };
        let layers = has(CUDA_ARRAY3D_LAYERED).then_some(raw.Depth / faces);
        Self { layers, ..shape.color_attachment(has(CUDA_ARRAY3D_COLOR_ATTACHMENT)) }
    }
}
