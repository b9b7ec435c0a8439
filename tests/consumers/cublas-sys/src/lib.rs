//! Four functions of cuBLAS, in terms of cuda-sys's types. Not every toolkit has the library, so it
//! is opened when the program runs.
#![allow(unsafe_code, non_snake_case, non_camel_case_types)]

use std::ffi::{c_int, c_void};

use cuda_sys::runtime::cudaStream_t;
use libloading::{Error, Library};

/// A cuBLAS context.
pub type cublasHandle_t = *mut c_void;

macro_rules! functions {
    ($($name:ident($($arg:ident: $ty:ty),*);)*) => {
        /// The functions. Each returns 0 for success.
        #[derive(Debug)]
        pub struct Cublas {
            $(
                #[doc = concat!("`", stringify!($name), "_v2`")]
                pub $name: unsafe extern "C" fn($($arg: $ty),*) -> c_int,
            )*
        }

        impl Cublas {
            fn find(library: &'static Library) -> Result<Self, Error> {
                // SAFETY: those are the signatures, and the library is never unloaded.
                unsafe { Ok(Self { $($name: *library.get(concat!(stringify!($name), "_v2"))?),* }) }
            }
        }
    };
}

functions! {
    cublasCreate(new: *mut cublasHandle_t);
    cublasDestroy(handle: cublasHandle_t);
    cublasSetStream(handle: cublasHandle_t, stream: cudaStream_t);
    cublasSgemm(
        handle: cublasHandle_t, turn_a: c_int, turn_b: c_int, m: c_int, n: c_int, k: c_int,
        alpha: *const f32, a: *const f32, a_pitch: c_int, b: *const f32, b_pitch: c_int,
        beta: *const f32, c: *mut f32, c_pitch: c_int
    );
}

impl Cublas {
    /// Opens the library of the toolkit that cuda-sys was built with, or else the system's.
    ///
    /// # Errors
    ///
    /// It fails if the library, or one of its functions, is missing.
    pub fn load() -> Result<Self, Error> {
        const FILE: &str = env!("CUBLAS_FILE");
        // SAFETY: NVIDIA's libraries may be loaded at any time.
        let open = |folder: &str| unsafe { Library::new(format!("{folder}{FILE}")) };
        let library = open(concat!(env!("CUBLAS_FOLDER"), "/"))
            .or_else(|_| open("/usr/local/cuda/lib64/"))
            .or_else(|_| open(""))?;
        Self::find(Box::leak(Box::new(library)))
    }
}
