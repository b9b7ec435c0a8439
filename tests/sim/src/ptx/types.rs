//! PTX's types and state spaces.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Predicate,
    /// Untyped bits too.
    Unsigned,
    Signed,
    Float,
    BFloat,
}

/// A register holds 64 bits, of which each instruction reads only those of its type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Type {
    pub(crate) kind: Kind,
    /// Of one element.
    pub(crate) bits: u32,
    /// Two 16-bit floats side by side.
    pub(crate) pair: bool,
}

impl Type {
    pub(crate) const U32: Self = Self::new(Kind::Unsigned, 32);
    pub(crate) const U64: Self = Self::new(Kind::Unsigned, 64);
    pub(crate) const F16: Self = Self::new(Kind::Float, 16);
    pub(crate) const F32: Self = Self::new(Kind::Float, 32);
    pub(crate) const F64: Self = Self::new(Kind::Float, 64);

    const fn new(kind: Kind, bits: u32) -> Self {
        Self { kind, bits, pair: false }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "pred" => Self::new(Kind::Predicate, 1),
            "f16" | "f16x2" => Self { pair: name != "f16", ..Self::new(Kind::Float, 16) },
            "bf16" | "bf16x2" => Self { pair: name != "bf16", ..Self::new(Kind::BFloat, 16) },
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ => match name.split_at_checked(1)? {
                (letter @ ("b" | "u" | "s"), bits @ ("8" | "16" | "32" | "64")) => Self::new(
                    if letter == "s" { Kind::Signed } else { Kind::Unsigned },
                    bits.parse().ok()?,
                ),
                _ => return None,
            },
        })
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::BFloat)
    }

    pub(crate) fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    pub(crate) fn bytes(self) -> usize {
        (self.bits.div_ceil(8) as usize) << usize::from(self.pair)
    }

    /// The bits of one element, with zeros above.
    #[inline]
    pub(crate) fn cut(self, value: u64) -> u64 {
        value & u64::MAX >> (64 - self.bits)
    }

    /// The integer that those bits stand for.
    #[inline]
    pub(crate) fn integer(self, value: u64) -> i128 {
        let unused = 64 - self.bits;
        if self.is_signed() {
            ((value << unused) as i64 >> unused).into()
        } else {
            self.cut(value).into()
        }
    }

    /// The nearest integer that the type can hold.
    pub(crate) fn clamp(self, value: i128) -> u64 {
        let least = if self.is_signed() { -1 << (self.bits - 1) } else { 0 };
        value.clamp(least, least + (1 << self.bits) - 1) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Space {
    /// Global and constant memory have their generic addresses, so they need no space of their own.
    Generic,
    Shared,
    Local,
    Param,
}

impl Space {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        match name {
            "global" | "const" => Some(Self::Generic),
            // Each block is a cluster of its own.
            "shared" | "shared::cta" | "shared::cluster" => Some(Self::Shared),
            "local" => Some(Self::Local),
            "param" | "param::entry" | "param::func" => Some(Self::Param),
            _ => None,
        }
    }

    /// Where the space appears among generic addresses. Each window is 4 GiB.
    pub(crate) const fn window(self) -> u64 {
        match self {
            Self::Generic => 0,
            Self::Shared => 0x00e1 << 48,
            Self::Local => 0x00e2 << 48,
            Self::Param => 0x00e3 << 48,
        }
    }

    /// The space that a generic address lies in.
    #[inline]
    pub(crate) fn of(address: u64) -> Self {
        let windows = [Self::Shared, Self::Local, Self::Param];
        windows
            .into_iter()
            .find(|space| space.window() >> 32 == address >> 32)
            .unwrap_or(Self::Generic)
    }
}
