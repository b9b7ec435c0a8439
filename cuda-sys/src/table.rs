//! A library's function pointers, filled once.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{fmt, ptr};

/// Returns one address for each name, or the reason why each file tried did not open.
type DefaultResolver = fn() -> Result<Vec<*const c_void>, Vec<String>>;

/// The functions of one library.
pub struct Table {
    library: &'static str,
    names: &'static [&'static CStr],
    slots: &'static [Slot],
    default: DefaultResolver,
    filled: OnceLock<Result<(), LoadError>>,
}

/// Why a library, or one of its functions, cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError {
    /// No file of the library could be opened.
    #[non_exhaustive]
    MissingLibrary {
        /// Which library, in words.
        library: &'static str,
        /// Each name tried, with the system's reason for refusing it.
        tried: Vec<String>,
    },
    /// The library is there, but lacks a function.
    #[non_exhaustive]
    MissingSymbol {
        /// Which library, in words.
        library: &'static str,
        /// The symbol that was asked for.
        symbol: String,
    },
    /// A resolver was offered after the table had been filled.
    #[non_exhaustive]
    AlreadyLoaded {
        /// Which library, in words.
        library: &'static str,
    },
}

impl Table {
    pub(crate) const fn new(
        library: &'static str,
        names: &'static [&'static CStr],
        slots: &'static [Slot],
        default: DefaultResolver,
    ) -> Self {
        Self { library, names, slots, default, filled: OnceLock::new() }
    }

    /// Fills the table now, as the first call would, and says whether the library was found.
    pub fn load(&self) -> Result<(), &LoadError> {
        let filled = self.filled.get_or_init(|| match (self.default)() {
            Ok(addresses) => self.fill(addresses),
            Err(tried) => Err(LoadError::MissingLibrary { library: self.library, tried }),
        });
        filled.as_ref().copied()
    }

    /// Says whether `symbol` can be called. It takes the exact name, such as `cuMemAlloc_v2`.
    pub fn require(&self, symbol: &str) -> Result<(), LoadError> {
        self.load().map_err(Clone::clone)?;
        match self.names.binary_search_by_key(&symbol.as_bytes(), |name| name.to_bytes()) {
            Ok(index) if self.slots[index].get(self).is_ok() => Ok(()),
            _ => Err(LoadError::MissingSymbol { library: self.library, symbol: symbol.into() }),
        }
    }

    /// Fills the table from `resolver` in place of the default one.
    ///
    /// It is asked once for each symbol, and answers null for those that it lacks. This fails if
    /// the library has been used already, or if an attempt to load it has failed.
    ///
    /// # Safety
    ///
    /// Each address must be a function with the signature and the meaning that the header gives
    /// that symbol, and must stay valid until the process ends.
    pub unsafe fn set_resolver(
        &self,
        mut resolver: impl FnMut(&CStr) -> *const c_void,
    ) -> Result<(), LoadError> {
        let mut outcome = Err(LoadError::AlreadyLoaded { library: self.library });
        self.filled.get_or_init(|| {
            outcome = Ok(());
            self.fill(self.names.iter().map(|name| resolver(name)).collect())
        });
        outcome
    }

    fn fill(&self, addresses: Vec<*const c_void>) -> Result<(), LoadError> {
        for (slot, address) in self.slots.iter().zip(addresses) {
            slot.0.store(address.cast_mut(), Ordering::Release);
        }
        Ok(())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("library", &self.library)
            .field("functions", &self.names.len())
            .field("filled", &self.filled.get())
            .finish()
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingLibrary { library, tried } => {
                write!(f, "the {library} was not found (tried {})", tried.join("; "))
            }
            Self::MissingSymbol { library, symbol } => write!(f, "the {library} has no {symbol}"),
            Self::AlreadyLoaded { library } => {
                write!(f, "the {library} has been used already, so its resolver cannot change")
            }
        }
    }
}

impl std::error::Error for LoadError {}

/// One function's address. It is null until the table is filled, and after if it was not found.
pub(crate) struct Slot(AtomicPtr<c_void>);

#[derive(Clone, Copy)]
pub(crate) enum Missing {
    Library,
    Symbol,
}

impl Slot {
    pub(crate) const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub(crate) fn get(&self, table: &Table) -> Result<*mut c_void, Missing> {
        let address = self.0.load(Ordering::Acquire);
        if address.is_null() { self.get_after_loading(table) } else { Ok(address) }
    }

    #[cold]
    fn get_after_loading(&self, table: &Table) -> Result<*mut c_void, Missing> {
        table.load().map_err(|_| Missing::Library)?;
        let address = self.0.load(Ordering::Acquire);
        if address.is_null() { Err(Missing::Symbol) } else { Ok(address) }
    }
}

/// What a function returns when it cannot be called.
pub(crate) trait Unavailable {
    fn because(why: Missing) -> Self;
}

impl Unavailable for *const c_char {
    fn because(_: Missing) -> Self {
        c"this function is not available".as_ptr()
    }
}
