use std::sync::mpsc;

use cuda_safe::sys::{driver, runtime};
use cuda_safe::{Buffer, Code, Error, ErrorKind, check};
use cuda_tests::{gpu, in_child, kernels};

use crate::{assert_refused, one};

#[test]
fn an_error_is_one_pointer_and_crosses_threads() {
    fn size_of_error<E: std::error::Error + Send + Sync + 'static>() -> usize {
        size_of::<Result<(), E>>()
    }
    assert_eq!(size_of_error::<Error>(), size_of::<usize>());
}

#[test]
fn check_names_the_function_the_code_the_text_and_the_line() {
    let _gpu = gpu();
    let (error, line) =
        (unsafe { check!(driver::cuDeviceGet(&mut 0, 9999)) }.unwrap_err(), line!());
    assert_eq!(error.code(), Some(Code::Driver(driver::CUDA_ERROR_INVALID_DEVICE)));
    let text = error.to_string();
    let description = error.code().unwrap().text().unwrap();
    assert!(description.starts_with("invalid device"));
    let start =
        format!("cuDeviceGet failed with CUDA_ERROR_INVALID_DEVICE (101): {description}, at ");
    assert!(text.starts_with(&format!("{start}{}:{line}:", file!())), "{text}");
    assert!(!error.is_fatal());

    let error = check!(unsafe { runtime::cudaSetDevice(9999) }).unwrap_err();
    assert_eq!(error.code(), Some(Code::Runtime(runtime::cudaErrorInvalidDevice)));
    assert_eq!(error.function(), Some("cudaSetDevice"));
    assert!(cuda_safe::runtime::take_last_error().is_err());
}

#[test]
fn the_runtimes_last_error_stays_until_it_is_taken() {
    let _gpu = gpu();
    assert_ne!(unsafe { runtime::cudaSetDevice(9999) }, runtime::cudaSuccess);
    assert!(cuda_safe::runtime::peek_last_error().is_err());
    assert!(cuda_safe::runtime::take_last_error().is_err());
    cuda_safe::runtime::take_last_error().unwrap();
}

#[test]
fn running_out_of_memory_is_an_error_that_can_be_recovered_from() {
    let gpu = gpu();
    let error = gpu.a.zeros::<u8>(1 << 46).unwrap_err();
    assert_eq!((error.kind(), error.is_fatal()), (ErrorKind::OutOfMemory, false), "{error}");
    assert_eq!(error.location().file(), file!());
    assert_eq!(gpu.a.download(&gpu.a.zeros::<u8>(3).unwrap()).unwrap(), [0; 3]);
}

#[test]
fn sizes_that_overflow_are_refused() {
    let gpu = gpu();
    assert_refused(gpu.a.zeros::<u64>(usize::MAX / 8 + 2), "overflows");
    assert_refused(gpu.ctx.pinned::<u64>(usize::MAX / 8 + 2), "overflows");
    assert_refused(gpu.ctx.pinned::<u8>(usize::MAX), "overflows");
}

#[test]
fn a_fault_is_fatal_and_the_drops_that_follow_go_to_the_hook() {
    in_child(|| {
        let gpu = gpu();
        let (failures, heard) = mpsc::channel();
        cuda_safe::set_drop_hook(move |error| {
            _ = failures.send(error.is_fatal());
            std::panic::resume_unwind(Box::new("this must not unwind out of a destructor"));
        });
        let buffer = gpu.a.upload(&[1, 2, 3]).unwrap();
        let mut pinned = gpu.ctx.pinned::<i32>(3).unwrap();
        gpu.a.copy(&buffer, &mut pinned).unwrap();
        unsafe { kernels::delayed_trap(&gpu.a, one(), 0) }.unwrap();

        let error = gpu.a.synchronize().unwrap_err();
        assert!(error.is_fatal() && error.to_string().contains("the context is dead"), "{error}");
        assert!(gpu.a.is_done().unwrap_err().is_fatal());
        assert!(gpu.b.download(&buffer).unwrap_err().is_fatal());
        assert!(pinned.read().unwrap_err().is_fatal());
        drop((pinned, buffer));
        assert_eq!(heard.try_recv(), Ok(true));
        gpu.expect_findings(&[cuda_sim::FindingKind::Fault]);
    });
}

#[test]
fn a_files_error_converts_and_points_at_its_question_mark() {
    let (read, line) = (|| Ok::<_, Error>(std::fs::read("/no/such/file")?), line!());
    let error = read().unwrap_err();
    assert_eq!((error.kind(), error.location().line()), (ErrorKind::Io, line));
    assert!(std::error::Error::source(&error).unwrap().is::<std::io::Error>());
}

#[test]
fn close_returns_what_a_drop_would_have_reported() {
    let gpu = gpu();
    cuda_safe::close(gpu.a.zeros::<u8>(16).unwrap()).unwrap();
    let never_allocated = unsafe { Buffer::<u8>::from_raw(&gpu.a, 0x1000, 16) }.unwrap();
    assert_eq!(cuda_safe::close(never_allocated).unwrap_err().function(), Some("cuMemFree"));
    gpu.a.synchronize().unwrap();
}

#[test]
fn the_librarys_own_refusals_differ_by_kind() -> Result<(), Error> {
    let gpu = gpu();
    let (mut x, mut pinned) = (gpu.a.zeros::<u8>(2)?, gpu.ctx.pinned::<u8>(2)?);
    let elsewhere = gpu.ctx.device().new_context()?.new_stream()?;
    let (writer, in_capture) =
        gpu.ctx.capture(|s| s.fill(&mut pinned, 1).map(|()| s.synchronize()))?;
    let _guard = pinned.read()?;
    let outcomes = [
        gpu.a.copy(&[1], &mut x),
        x.slice(1..3).map(drop),
        elsewhere.fill(&mut x, 1),
        in_capture,
        gpu.a.replay(&writer),
    ];
    use ErrorKind::*;
    let kinds = outcomes.map(|outcome| outcome.unwrap_err().kind());
    assert_eq!(kinds, [InvalidArgument, OutOfBounds, WrongContext, Capture, InUse]);
    Ok(())
}
