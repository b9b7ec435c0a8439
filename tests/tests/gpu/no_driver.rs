#![cfg(target_os = "linux")]

use cuda_safe::sys::{LoadError, driver, runtime};
use cuda_safe::{Context, ErrorKind, check};
use cuda_tests::in_child_with;

#[test]
fn a_program_with_linked_kernels_starts_and_is_told_what_was_tried() {
    // The loader stops at the first file of the right name, so these hide a real driver.
    let folder = tempfile::tempdir().unwrap();
    for name in ["libcuda.so.1", "libcuda.so"] {
        std::fs::write(folder.path().join(name), "").unwrap();
    }
    in_child_with(
        |command| _ = command.env("LD_LIBRARY_PATH", folder.path()),
        || {
            assert!(!cuda_kernels::sum_self::as_raw().is_null());
            let from_runtime = unsafe { check!(runtime::cudaGetDeviceCount(&mut 0)) };
            for error in [Context::primary(0).unwrap_err(), from_runtime.unwrap_err()] {
                let text = error.to_string();
                assert_eq!(error.kind(), ErrorKind::NoDriver, "{text}");
                assert!(text.contains("libcuda.so.1") && text.contains("libcuda.so:"), "{text}");
                assert!(
                    text.contains("install NVIDIA's driver") && text.contains(file!()),
                    "{text}"
                );
            }
            assert_eq!(unsafe { driver::cuInit(0) }, driver::CUresult::MISSING_LIBRARY);
            assert!(matches!(driver::TABLE.load(), Err(LoadError::MissingLibrary { .. })));
        },
    );
}
