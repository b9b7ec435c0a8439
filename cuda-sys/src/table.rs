//! A library's function pointers, filled once.

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{fmt, ptr};

/// Returns one address for each name, or the reason why each file tried did not open.
type DefaultResolver = fn() -> Result<Vec<*const c_void>, Vec<String>>;

/// The function pointers of one library. Each module has its own, named `TABLE`.
///
/// ```
/// match cuda_sys::driver::TABLE.require("cuMemAllocAsync") {
///     Ok(()) => println!("the driver has stream-ordered allocation"),
///     Err(why) => println!("{why}"),
/// }
/// ```
pub struct Table {
    library: &'static str,
    names: &'static [&'static CStr],
    /// The names that are macros in C, each with the symbol that it means.
    aliases: &'static [(&'static str, &'static str)],
    slots: &'static [Slot],
    default: DefaultResolver,
    remedy: Option<&'static str>,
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
        /// How to install the library, if it is one that toolkits may lack.
        remedy: Option<&'static str>,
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
        aliases: &'static [(&'static str, &'static str)],
        slots: &'static [Slot],
        default: DefaultResolver,
    ) -> Self {
        Self { library, names, aliases, slots, default, remedy: None, filled: OnceLock::new() }
    }

    #[cfg(has_packages)]
    pub(crate) const fn with_remedy(mut self, remedy: &'static str) -> Self {
        self.remedy = Some(remedy);
        self
    }

    /// Names its library in words, as in "cuBLAS library".
    pub fn library(&self) -> &'static str {
        self.library
    }

    /// Opens the library and fills the table now, as the first call through it would.
    ///
    /// # Errors
    ///
    /// It fails with [`LoadError::MissingLibrary`] if no file of the library opens. The outcome is
    /// kept, so a later call does not search again.
    pub fn load(&self) -> Result<(), &LoadError> {
        let filled = self.filled.get_or_init(|| self.fill(self.default_addresses()?));
        filled.as_ref().copied()
    }

    fn default_addresses(&self) -> Result<Vec<*const c_void>, LoadError> {
        let Self { library, remedy, .. } = *self;
        (self.default)().map_err(|tried| LoadError::MissingLibrary { library, tried, remedy })
    }

    fn index(&self, name: &[u8]) -> Option<usize> {
        let alias = self.aliases.iter().find(|(alias, _)| alias.as_bytes() == name);
        let symbol = alias.map_or(name, |(_, symbol)| symbol.as_bytes());
        self.names.binary_search_by_key(&symbol, |name| name.to_bytes()).ok()
    }

    /// Returns the symbol that the headers mean by a function's name: `cuMemAlloc_v2` for `cuMemAlloc`.
    pub fn symbol(&self, function: &str) -> Option<&'static CStr> {
        self.index(function.as_bytes()).map(|index| self.names[index])
    }

    /// Loads the library, and checks that `function` can be called.
    ///
    /// # Errors
    ///
    /// It fails as [`load`](Self::load) does, and with [`LoadError::MissingSymbol`] if the library or
    /// the bindings lack the function.
    pub fn require(&self, function: &str) -> Result<(), LoadError> {
        self.load().map_err(Clone::clone)?;
        match self.index(function.as_bytes()) {
            Some(index) if self.slots[index].get(self).is_ok() => Ok(()),
            _ => Err(LoadError::MissingSymbol { library: self.library, symbol: function.into() }),
        }
    }

    /// Returns a resolver that gives the real library's functions, for a resolver of your own to wrap
    /// or to probe. This opens the library, and leaves the table unfilled.
    ///
    /// # Errors
    ///
    /// It fails with [`LoadError::MissingLibrary`] if no file of the library opens.
    pub fn default_resolver(&self) -> Result<impl Fn(&CStr) -> *const c_void, LoadError> {
        let addresses = self.default_addresses()?;
        Ok(move |symbol: &CStr| {
            self.index(symbol.to_bytes()).map_or(ptr::null(), |index| addresses[index])
        })
    }

    /// Fills the table from `resolver` in place of the default one. The resolver is called once for
    /// each symbol, and returns null for those that it lacks.
    ///
    /// # Errors
    ///
    /// It fails with [`LoadError::AlreadyLoaded`] if the library has been used already, or if an
    /// attempt to load it has failed.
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
            Self::MissingLibrary { library, tried, remedy } => {
                write!(f, "the {library} was not found (tried {})", tried.join("; "))?;
                remedy.map_or(Ok(()), |remedy| write!(f, "; {remedy}"))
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

impl<T> Unavailable for *mut T {
    fn because(_: Missing) -> Self {
        ptr::null_mut()
    }
}

macro_rules! unavailable {
    ($($ty:ty = $value:expr),*) => {$(
        impl Unavailable for $ty {
            fn because(_: Missing) -> Self {
                $value
            }
        }
    )*};
}

unavailable!(() = (), i32 = -1, u32 = 0, u64 = 0, i64 = -1, isize = -1, usize = 0);
