//! A small download after a launch ends without a wait for its stream. Nobody should be able to tell.

use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;
use std::{ptr, thread};

use cuda_safe::nvrtc::Program;
use cuda_safe::{Module, Result};
use cuda_tests::{PATIENCE, gpu, in_child, kernels};

use crate::futures::block_on;
use crate::{one, random_bytes};

/// What Rust and C have written to the standard output by the time that `call` returns.
fn printed_during(call: impl FnOnce()) -> String {
    let flush =
        || assert!(io::stdout().flush().is_ok() && unsafe { libc::fflush(ptr::null_mut()) } == 0);
    let (mut file, mut text) = (tempfile::tempfile().unwrap(), String::new());
    let original = io::stdout().as_fd().try_clone_to_owned().unwrap();
    flush();
    assert_eq!(unsafe { libc::dup2(file.as_raw_fd(), 1) }, 1);
    call();
    flush();
    assert_eq!(unsafe { libc::dup2(original.as_raw_fd(), 1) }, 1);
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    text
}

#[test]
fn what_a_kernel_prints_is_out_once_any_kind_of_wait_has_ended() {
    in_child(|| {
        let gpu = gpu();
        let source = r#"extern "C" __global__ void say(int n) { printf("said %d", n); }"#;
        let compiled = Program::new(source).compile_ptx(gpu.ctx.device()).unwrap();
        let module = Module::from_image(&gpu.ctx, compiled.as_bytes()).unwrap();
        let (say, x) = (module.kernel::<(i32,)>("say").unwrap(), gpu.a.zeros::<u8>(4).unwrap());
        let large = gpu.a.zeros::<u8>(1 << 20).unwrap();
        // The first download of each size pins memory, which may print too.
        for n in 0..10 {
            let printed = printed_during(|| {
                unsafe { say.launch(&gpu.a, one(), (n,)) }.unwrap();
                // A future polls, in place of waiting, only for work that is about to end.
                thread::sleep(Duration::from_millis(20));
                match n % 5 {
                    0 => gpu.a.download(&x).map(drop),
                    1 => block_on(gpu.a.download_async(&x)).map(drop),
                    2 => gpu.a.download(&large).map(drop),
                    3 => gpu.a.synchronize_timeout(PATIENCE),
                    _ => block_on(gpu.a.synchronize_async()),
                }
                .unwrap();
            });
            assert_eq!(printed, format!("said {n}"));
        }
    });
}

#[test]
fn a_stream_is_done_once_its_download_has_returned() -> Result<()> {
    let gpu = gpu();
    let mut x = gpu.a.zeros::<i32>(1)?;
    for round in 0..200 {
        unsafe { kernels::delayed_store(&gpu.a, one(), &mut x, round, 0)? };
        assert_eq!((gpu.a.download(&x)?, gpu.a.is_done()?), (vec![round], true));
    }
    Ok(())
}

#[test]
fn a_download_is_whole_while_another_stream_keeps_the_copy_engine_busy() -> Result<()> {
    let gpu = gpu();
    let (large, mut pinned) = (gpu.b.zeros::<u8>(8 << 20)?, gpu.ctx.pinned::<u8>(8 << 20)?);
    for len in (1..=9).chain([(64 << 10) - 1, 64 << 10]).cycle().take(33) {
        let data = random_bytes(len);
        let x = gpu.a.upload(&data)?;
        gpu.b.copy(&large, &mut pinned)?;
        unsafe { kernels::delay(&gpu.a, one(), 0)? };
        assert!(gpu.a.download(&x)? == data, "{len} bytes");
    }
    Ok(())
}
