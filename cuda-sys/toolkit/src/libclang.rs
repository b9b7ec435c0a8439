//! Recognises a libclang by loading it.
#![allow(unsafe_code)]

use std::env::{self, consts::DLL_EXTENSION};
use std::error::Error as _;
use std::path::{Path, PathBuf};

use crate::search::newest_first;

/// libclang 9 added this function, and bindgen reads headers with nothing older.
const MARK_OF_VERSION_9: &str = "clang_Cursor_isAnonymousRecordDecl";

/// A libclang that loads on this machine.
#[derive(Clone, Debug)]
pub struct Libclang {
    path: PathBuf,
    origin: &'static str,
}

impl Libclang {
    /// Takes the library itself or its folder, and says why if there is none that loads.
    pub(crate) fn open(place: &Path, origin: &'static str) -> Result<Self, String> {
        let files = if place.is_file() {
            vec![place.to_owned()]
        } else {
            newest_first(place, "libclang").into_iter().filter(|file| is_c_api(file)).collect()
        };
        let mut refusal = String::from("it holds no libclang");
        for path in files {
            match load(&path) {
                Ok(()) => return Ok(Self { path, origin }),
                Err(why) => refusal = why,
            }
        }
        Err(refusal)
    }

    /// The shared library.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Which step of the search found it, in words.
    pub fn origin(&self) -> &str {
        self.origin
    }

    /// Makes it the one that bindgen and clang-sys load, by setting `LIBCLANG_PATH`.
    ///
    /// # Safety
    ///
    /// As for [`env::set_var`]: no other thread may be reading the environment.
    pub unsafe fn select(&self) {
        // SAFETY: the caller's promise.
        unsafe { env::set_var("LIBCLANG_PATH", &self.path) }
    }
}

/// `libclang-cpp.so` and `libclangAST.a` lie beside the library that we want.
fn is_c_api(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let tail = name.trim_start_matches("libclang");
    let tail = tail.trim_start_matches(|c: char| matches!(c, '-' | '.' | '0'..='9'));
    tail.starts_with(DLL_EXTENSION)
}

fn load(path: &Path) -> Result<(), String> {
    // SAFETY: the build is about to load this same file and run its initialisers.
    let library = unsafe { libloading::Library::new(path) }.map_err(|error| {
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        format!("it does not load: {cause}")
    })?;
    // SAFETY: the symbol is looked up and never called.
    let recent = unsafe { library.get::<*const ()>(MARK_OF_VERSION_9) }.is_ok();
    // LLVM registers exit handlers, so it must stay mapped.
    std::mem::forget(library);
    if recent { Ok(()) } else { Err("it is not libclang 9 or later".into()) }
}
