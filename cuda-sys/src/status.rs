//! What every library's status type offers.

use std::hash::{Hash, Hasher};
use std::{fmt, ptr};

use crate::Table;

/// The status type of any library of this crate, so that one function can check them all.
pub trait Status: Copy {
    /// Returns the status together with the library that it belongs to.
    fn code(self) -> StatusCode;
}

/// A status of any library. In all of them, zero means success.
#[derive(Clone, Copy)]
pub struct StatusCode {
    pub(crate) number: u32,
    pub(crate) table: &'static Table,
    pub(crate) name: fn(u32) -> Option<&'static str>,
}

impl StatusCode {
    /// Returns the status as a number.
    #[inline]
    pub fn number(self) -> u32 {
        self.number
    }

    /// Returns the C name of the status, if the headers have one.
    pub fn name(self) -> Option<&'static str> {
        (self.name)(self.number)
    }

    /// Returns the table of the library that the status belongs to.
    #[inline]
    pub fn table(self) -> &'static Table {
        self.table
    }
}

impl PartialEq for StatusCode {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number && ptr::eq(self.table, other.table)
    }
}

impl Eq for StatusCode {}

impl Hash for StatusCode {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.number, self.table.library()).hash(state);
    }
}

impl fmt::Debug for StatusCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name().unwrap_or(self.table.library()), self.number)
    }
}

macro_rules! status {
    ($status:ident, $names:ident) => {
        impl $status {
            /// Not from CUDA: the library could not be opened. [`TABLE`] says why.
            pub const MISSING_LIBRARY: Self = Self(0x7fff_0001);

            /// Not from CUDA: the library lacks this one function, most likely through age.
            pub const MISSING_SYMBOL: Self = Self(0x7fff_0002);

            /// Returns the name of the code, if the headers have one. This needs no driver.
            pub fn name(self) -> Option<&'static str> {
                match self {
                    Self::MISSING_LIBRARY => Some("MISSING_LIBRARY"),
                    Self::MISSING_SYMBOL => Some("MISSING_SYMBOL"),
                    _ => $names.iter().find(|(code, _)| *code == self).map(|(_, name)| *name),
                }
            }
        }

        impl crate::Status for $status {
            #[inline]
            fn code(self) -> crate::StatusCode {
                let name = |number| Self(number as _).name();
                crate::StatusCode { number: self.0 as _, table: &TABLE, name }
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
