//! What a mark or a range says.

use std::fmt;

use cuda_sys::nvtx::*;

use super::tool::c_text;
use super::{Domain, Registered};

/// A message, and how to show it. A `&str`, a `&String`, `format_args!` and a
/// [`&Registered`](Registered) each convert to one.
///
/// ```
/// # cuda_sim::install_if_no_gpu();
/// use cuda_safe::nvtx::{self, Attributes};
///
/// nvtx::mark(Attributes::new("batch").color(0x76b900).category(1).payload(32));
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[doc(alias = "nvtxEventAttributes_t")]
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Attributes<'a> {
    message: Message<'a>,
    color: Option<u32>,
    category: u32,
    payload: Option<Payload>,
}

#[derive(Clone, Copy, Debug)]
enum Message<'a> {
    Text(&'a str),
    Format(fmt::Arguments<'a>),
    Registered(&'a Registered),
}

/// A number that goes with a mark or a range. Every integer of up to 64 bits, and both floats,
/// convert to one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Payload {
    /// From a signed integer.
    Signed(i64),
    /// From an unsigned integer.
    Unsigned(u64),
    /// From a float.
    Float(f64),
}

impl<'a> Attributes<'a> {
    /// Wraps a message, with no colour, category or payload.
    #[inline]
    pub fn new(message: impl Into<Self>) -> Self {
        message.into()
    }

    /// Sets the colour, as `0xRRGGBB`.
    #[inline]
    pub fn color(self, rgb: u32) -> Self {
        Self { color: Some(rgb), ..self }
    }

    /// Sets a number to group the annotation by, within its domain. 0 means none.
    #[inline]
    pub fn category(self, category: u32) -> Self {
        Self { category, ..self }
    }

    /// Sets a number to show with the annotation.
    #[inline]
    pub fn payload(self, payload: impl Into<Payload>) -> Self {
        Self { payload: Some(payload.into()), ..self }
    }

    /// Lends `send` the C form, whose pointers are valid for that long.
    pub(super) fn lower<R>(
        self,
        domain: &Domain,
        send: impl FnOnce(&nvtxEventAttributes_t) -> R,
    ) -> R {
        let mut raw = nvtxEventAttributes_t {
            version: NVTX_VERSION as u16,
            size: size_of::<nvtxEventAttributes_t>() as u16,
            category: self.category,
            messageType: NVTX_MESSAGE_TYPE_ASCII.0 as _,
            ..Default::default()
        };
        if let Some(rgb) = self.color {
            (raw.colorType, raw.color) = (NVTX_COLOR_ARGB.0 as _, 0xff00_0000 | rgb);
        }
        // CUPTI loses the value of a 32-bit payload.
        let (kind, bits) = match self.payload {
            None => (NVTX_PAYLOAD_UNKNOWN, 0),
            Some(Payload::Signed(value)) => (NVTX_PAYLOAD_TYPE_INT64, value.cast_unsigned()),
            Some(Payload::Unsigned(value)) => (NVTX_PAYLOAD_TYPE_UNSIGNED_INT64, value),
            Some(Payload::Float(value)) => (NVTX_PAYLOAD_TYPE_DOUBLE, value.to_bits()),
        };
        (raw.payloadType, raw.payload.ullValue) = (kind.0 as _, bits);
        let text = match self.message {
            Message::Text(text) => c_text(text),
            Message::Format(text) => c_text(text),
            Message::Registered(text) => match text.handle_in(domain) {
                None => c_text(text.as_str()),
                Some(handle) => {
                    raw.messageType = NVTX_MESSAGE_TYPE_REGISTERED.0 as _;
                    raw.message.registered = handle;
                    return send(&raw);
                }
            },
        };
        raw.message.ascii = text.as_ptr();
        send(&raw)
    }
}

macro_rules! messages {
    ($($ty:ty => $kind:ident),*) => {$(
        impl<'a> From<$ty> for Attributes<'a> {
            #[inline]
            fn from(message: $ty) -> Self {
                Self { message: Message::$kind(message), color: None, category: 0, payload: None }
            }
        }
    )*};
}

messages!(&'a str => Text, &'a String => Text, fmt::Arguments<'a> => Format, &'a Registered => Registered);

macro_rules! payloads {
    ($($kind:ident: $($ty:ty),*;)*) => {$($(
        impl From<$ty> for Payload {
            #[inline]
            fn from(value: $ty) -> Self {
                Self::$kind(value as _)
            }
        }
    )*)*};
}

payloads! {
    Signed: i8, i16, i32, i64, isize;
    Unsigned: u8, u16, u32, u64, usize;
    Float: f32, f64;
}
