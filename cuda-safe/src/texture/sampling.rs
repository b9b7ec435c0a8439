//! How a texture turns coordinates into values.

use std::ops::RangeInclusive;

use cuda_sys::driver::*;

use crate::error::{Error, Result};
use crate::memory::array::Format;

/// What a texture gives between its elements, or between its levels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest one.
    #[default]
    Point,
    /// A blend, with weights of 8 bits. Integers need [`Sampling::normalized_values`].
    Linear,
}

/// What a texture gives outside its bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// The element at the edge.
    #[default]
    Clamp,
    /// The [border colour](Sampling::border).
    Border,
    /// The texture again. It needs [`Sampling::normalized_coordinates`].
    Wrap,
    /// The texture and its mirror image in turn. It needs normalised coordinates too.
    Mirror,
}

/// The settings of a [`Texture`](super::Texture). Creating a texture fails if it cannot honour one of
/// them.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::texture::{Address, Filter, Sampling, Shape, Texture};
///
/// let stream = cuda_safe::Context::primary(0)?.new_stream()?;
/// let image = stream.new_array::<f32>(Shape::new([4, 4]))?;
/// let tiled = Sampling::new().filter(Filter::Linear).address(Address::Wrap);
/// assert!(Texture::new(&image, tiled).is_err());
/// let texture = Texture::new(&image, tiled.normalized_coordinates(true))?;
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    filter: Filter,
    address: [Address; 3],
    border: [f32; 4],
    normalized_coordinates: bool,
    normalized_values: bool,
    srgb: bool,
    seamless: bool,
    level_filter: Filter,
    level_bias: f32,
    level_range: [f32; 2],
    anisotropy: u32,
}

/// What a texture is over.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Linear,
    Pitched,
    Array { mipmapped: bool, cubemap: bool },
}

impl Sampling {
    /// Returns the defaults: the nearest element is read as it is stored, and coordinates count
    /// elements and are clamped.
    pub fn new() -> Self {
        Self {
            filter: Filter::Point,
            address: [Address::Clamp; 3],
            border: [0.0; 4],
            normalized_coordinates: false,
            normalized_values: false,
            srgb: false,
            seamless: false,
            level_filter: Filter::Point,
            level_bias: 0.0,
            level_range: [0.0, 1000.0],
            anisotropy: 1,
        }
    }

    /// Sets the filter between elements. An element's centre is at its index plus 0.5.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Sets the address mode, which says what lies outside the texture, on every axis.
    pub fn address(self, address: Address) -> Self {
        self.address_by_axis([address; 3])
    }

    /// Sets the address modes of x, y and z.
    pub fn address_by_axis(self, address: [Address; 3]) -> Self {
        Self { address, ..self }
    }

    /// Sets the value of each channel for [`Address::Border`]. The default is 0.
    pub fn border(self, border: [f32; 4]) -> Self {
        Self { border, ..self }
    }

    /// Sets whether coordinates run from 0 to 1. A texture over mipmaps needs that.
    pub fn normalized_coordinates(self, normalized_coordinates: bool) -> Self {
        Self { normalized_coordinates, ..self }
    }

    /// Sets whether integers of 8 or 16 bits are read as `float`, from 0 to 1 or from −1 to 1.
    #[doc(alias = "cudaReadModeNormalizedFloat")]
    pub fn normalized_values(self, normalized_values: bool) -> Self {
        Self { normalized_values, ..self }
    }

    /// Sets whether normalised `u8` colours are converted from sRGB to linear light, before filtering.
    pub fn srgb(self, srgb: bool) -> Self {
        Self { srgb, ..self }
    }

    /// Sets whether a cubemap is filtered across the edges of its faces.
    pub fn seamless(self, seamless: bool) -> Self {
        Self { seamless, ..self }
    }

    /// Sets the filter between mipmap levels.
    pub fn level_filter(self, level_filter: Filter) -> Self {
        Self { level_filter, ..self }
    }

    /// Sets the offset that is added to the mipmap level that a kernel asks for.
    pub fn level_bias(self, level_bias: f32) -> Self {
        Self { level_bias, ..self }
    }

    /// Sets the mipmap levels that may be used. The default is all of them.
    pub fn level_range(self, levels: RangeInclusive<f32>) -> Self {
        Self { level_range: [*levels.start(), *levels.end()], ..self }
    }

    /// Sets the maximum anisotropy, from 1 to 16: the most samples for a footprint that is longer than
    /// it is wide.
    pub fn anisotropy(self, anisotropy: u32) -> Self {
        Self { anisotropy, ..self }
    }

    fn objection(self, format: Format, source: Source) -> Option<&'static str> {
        let repeats =
            self.address.iter().any(|mode| matches!(mode, Address::Wrap | Address::Mirror));
        let blends = self.filter == Filter::Linear || self.level_filter == Filter::Linear;
        let only_values = Self::new().normalized_values(self.normalized_values).srgb(self.srgb);
        let ([lowest, highest], normalised) = (self.level_range, self.normalized_coordinates);
        let objections = [
            (
                source == Source::Linear && self != only_values,
                "a texture over linear memory is read by index, with no filter or address mode",
            ),
            (
                self.normalized_values && format.is_wide_integer(),
                "integers of 32 bits cannot be read as normalised values",
            ),
            (
                blends && !format.is_float() && !self.normalized_values,
                "integers can be filtered only as `normalized_values`",
            ),
            (repeats && !normalised, "wrapping and mirroring need `normalized_coordinates`"),
            (
                matches!(source, Source::Array { mipmapped: true, .. }) && !normalised,
                "a texture over mipmaps needs `normalized_coordinates`; one over a `level` does not",
            ),
            (
                self.srgb
                    && !(self.normalized_values && format.channel == CU_AD_FORMAT_UNSIGNED_INT8),
                "sRGB needs `u8` channels and `normalized_values`",
            ),
            (
                self.seamless && !matches!(source, Source::Array { cubemap: true, .. }),
                "only a cubemap can be seamless",
            ),
            (
                self.seamless && self.address != [Address::Clamp; 3],
                "a seamless cubemap has no address mode",
            ),
            (!(1..=16).contains(&self.anisotropy), "the anisotropy must be from 1 to 16"),
            (
                !(0.0..=highest).contains(&lowest) || !self.level_bias.is_finite(),
                "the range of levels must run upwards from 0 or more, and the bias be finite",
            ),
        ];
        objections.into_iter().find(|(holds, _)| *holds).map(|(_, why)| why)
    }

    #[track_caller]
    pub(super) fn describe(self, format: Format, source: Source) -> Result<CUDA_TEXTURE_DESC> {
        if let Some(why) = self.objection(format, source) {
            return Err(Error::invalid(why));
        }
        let flags = [
            (!self.normalized_values && !format.is_float(), CU_TRSF_READ_AS_INTEGER),
            (self.normalized_coordinates, CU_TRSF_NORMALIZED_COORDINATES),
            (self.srgb, CU_TRSF_SRGB),
            (self.seamless, CU_TRSF_SEAMLESS_CUBEMAP),
            // It would snap a level that is nearly whole.
            (true, CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION),
        ];
        let filter = |filter: Filter| match filter {
            Filter::Point => CU_TR_FILTER_MODE_POINT,
            Filter::Linear => CU_TR_FILTER_MODE_LINEAR,
        };
        Ok(CUDA_TEXTURE_DESC {
            addressMode: self.address.map(|mode| match mode {
                Address::Clamp => CU_TR_ADDRESS_MODE_CLAMP,
                Address::Border => CU_TR_ADDRESS_MODE_BORDER,
                Address::Wrap => CU_TR_ADDRESS_MODE_WRAP,
                Address::Mirror => CU_TR_ADDRESS_MODE_MIRROR,
            }),
            filterMode: filter(self.filter),
            flags: flags.into_iter().filter(|(set, _)| *set).map(|(_, flag)| flag).sum(),
            maxAnisotropy: self.anisotropy,
            mipmapFilterMode: filter(self.level_filter),
            mipmapLevelBias: self.level_bias,
            minMipmapLevelClamp: self.level_range[0],
            maxMipmapLevelClamp: self.level_range[1],
            borderColor: self.border.map(|value| match format.channel {
                _ if self.normalized_values || format.is_float() => value,
                // The GPU hands out these bits as they are.
                CU_AD_FORMAT_SIGNED_INT8
                | CU_AD_FORMAT_SIGNED_INT16
                | CU_AD_FORMAT_SIGNED_INT32 => f32::from_bits((value as i32).cast_unsigned()),
                _ => f32::from_bits(value as u32),
            }),
            ..Default::default()
        })
    }
}

impl Default for Sampling {
    fn default() -> Self {
        Self::new()
    }
}
