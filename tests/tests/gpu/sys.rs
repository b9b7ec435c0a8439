use std::ffi::{CStr, c_void};
use std::ptr;

use cuda_safe::sys::driver::{self, *};
use cuda_safe::sys::{LoadError, runtime};
use cuda_safe::{ErrorKind, check};
use cuda_tests::in_child;

#[test]
fn the_name_that_c_uses_is_the_symbol_that_the_header_means() {
    assert!(std::any::type_name_of_val(&cuMemAlloc).ends_with("::cuMemAlloc_v2"));
    assert!(std::any::type_name_of_val(&cuCtxSynchronize).ends_with("::cuCtxSynchronize"));
    assert!(
        std::any::type_name_of_val(&cuGraphInstantiate).ends_with("::cuGraphInstantiateWithFlags")
    );
}

#[test]
fn cast_macros_and_shared_handles_are_present() {
    let streams: [CUstream; 2] = [runtime::cudaStreamLegacy, CU_STREAM_PER_THREAD];
    assert_eq!(streams.map(|stream| stream.addr()), [1, 2]);
    assert_eq!((CU_DEVICE_CPU, CU_LAUNCH_PARAM_BUFFER_SIZE.addr()), (-1, 2));
    assert_eq!((size_of::<runtime::float4>(), align_of::<runtime::float4>()), (16, 16));
}

#[test]
fn codes_have_names_without_a_driver() {
    assert_eq!(CUDA_ERROR_NOT_READY.name(), Some("CUDA_ERROR_NOT_READY"));
    assert_eq!(runtime::cudaErrorMemoryAllocation.name(), Some("cudaErrorMemoryAllocation"));
    assert_eq!(CUresult(31337).name(), None);
}

#[test]
fn a_resolver_fills_the_table_once_and_a_missing_symbol_fails_only_its_own_call() {
    unsafe extern "C" fn version(out: *mut i32) -> CUresult {
        unsafe { *out = 4242 };
        CUDA_SUCCESS
    }
    fn resolver(name: &CStr) -> *const c_void {
        if name == c"cuDriverGetVersion" { version as *const c_void } else { ptr::null() }
    }
    in_child(|| unsafe {
        driver::TABLE.set_resolver(resolver).unwrap();
        let error = check!(cuInit(0)).unwrap_err();
        assert_eq!((error.kind(), error.function()), (ErrorKind::MissingSymbol, Some("cuInit")));
        assert!(matches!(TABLE.require("cuInit"), Err(LoadError::MissingSymbol { .. })));

        let mut value = 0;
        check!(cuDriverGetVersion(&mut value)).unwrap();
        assert_eq!(value, 4242);
        assert_eq!(TABLE.require("cuDriverGetVersion"), Ok(()));
        assert!(matches!(TABLE.set_resolver(resolver), Err(LoadError::AlreadyLoaded { .. })));
    });
}
