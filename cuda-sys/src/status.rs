//! What every library's status type offers.

macro_rules! status {
    ($status:ident, $names:ident) => {
        impl $status {
            /// Not from CUDA: the library could not be opened. [`TABLE`] says why.
            pub const MISSING_LIBRARY: Self = Self(0x7fff_0001);

            /// Not from CUDA: the library lacks this one function, most likely through age.
            pub const MISSING_SYMBOL: Self = Self(0x7fff_0002);

            /// The name of the code, if the headers have one. This needs no driver.
            pub fn name(self) -> Option<&'static str> {
                match self {
                    Self::MISSING_LIBRARY => Some("MISSING_LIBRARY"),
                    Self::MISSING_SYMBOL => Some("MISSING_SYMBOL"),
                    _ => $names.iter().find(|(code, _)| *code == self).map(|(_, name)| *name),
                }
            }
        }

        impl crate::table::Unavailable for $status {
            fn because(why: crate::table::Missing) -> Self {
                match why {
                    crate::table::Missing::Library => Self::MISSING_LIBRARY,
                    crate::table::Missing::Symbol => Self::MISSING_SYMBOL,
                }
            }
        }
    };
}

pub(crate) use status;
