//! The PTX that the interpreter takes, and what it refuses.

use std::process::Command;

use cuda_safe::nvrtc::Program;
use cuda_safe::{Launch, Module, Result, Stream};
use cuda_sim::{Config, FindingKind};
use cuda_sys_toolkit::Search;
use cuda_tests::ordinary;

use crate::on;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/ordinary.cu");

fn nvcc(flags: &[&str], source: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut nvcc = Command::new(Search::from_env().toolkit().unwrap().nvcc());
    let ptx = folder.path().join("k.ptx");
    assert!(nvcc.args(flags).args(["-ptx", source, "-o"]).arg(&ptx).status().unwrap().success());
    std::fs::read_to_string(ptx).unwrap()
}

/// The body starts on line 5.
fn module(body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_75\n.address_size 64\n\
         .entry k(.param .u64 data) {{ .reg .b32 %r<9>; .reg .b64 %rd<3>; .reg .pred %p;\n{body}\n}}"
    )
}

fn run(stream: &Stream, ptx: &str, launch: Launch) -> Result<Vec<u32>> {
    let kernel = Module::from_ptx(stream.context(), ptx)?.kernel::<(*mut u32,)>("k")?;
    let mut data = stream.zeros(256)?;
    unsafe { kernel.launch(stream, launch, (&mut data,))? };
    let outcome = stream.download(&data);
    // After a fault these would fail too.
    _ = cuda_safe::close((data, kernel));
    outcome
}

#[test]
fn ordinary_kernels_run_however_nvcc_compiles_them() {
    for flags in
        [&["-G"][..], &["-lineinfo", "-arch=compute_90"], &["-arch=compute_80", "-Xcicc", "-O1"]]
    {
        let ptx = nvcc(flags, SOURCE);
        on(Config::new(), |_, stream, _| ordinary::check(stream, &ptx, ordinary::FILES[0].1));
    }
}

#[test]
fn ordinary_kernels_run_as_nvrtc_compiles_them() {
    on(Config::new(), |_, stream, _| {
        let program =
            Program::new(std::fs::read_to_string(SOURCE).unwrap()).flag("--device-int128");
        let compiled = program.compile_ptx(stream.context().device()).unwrap();
        ordinary::check(stream, str::from_utf8(compiled.as_bytes()).unwrap(), ordinary::FILES[0].1);
    });
}

#[test]
fn printf_formats_its_arguments() {
    if let Ok(ptx) = std::env::var("PRINTING_PTX") {
        return on(Config::new(), |_, stream, _| _ = run(stream, &ptx, Launch::new(1, 2)).unwrap());
    }
    let source = tempfile::Builder::new().suffix(".cu").tempfile().unwrap();
    let code = r#"#include <cstdio>
        extern "C" __global__ void k(int *) { printf("[%3d|%-4s|%05lld|%.2f|%x%%]", threadIdx.x, "ab", -7LL, 2.5, 255); }"#;
    std::fs::write(&source, code).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "interpreter::printf_formats_its_arguments", "--nocapture"]);
    let output =
        child.env("PRINTING_PTX", nvcc(&[], source.path().to_str().unwrap())).output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(said.contains("[  0|ab  |-0007|2.50|ff%][  1|ab  |"), "{said}");
}

#[test]
fn malformed_ptx_is_an_error_with_its_line() {
    on(Config::new(), |_, stream, _| {
        for (body, expected) in [
            ("frobnicate.u32 %r1;", "line 5: `frobnicate.u32`: there is no such instruction"),
            ("\nadd.u32 %r1, %r2;", "line 6: `add.u32`: it has 2 operands, and takes 3"),
            ("/*\n*/ mov.u32 %r9, 1;", "line 6: `mov.u32`: `%r9` is not declared"),
            ("bra nowhere;", "line 5: `bra`: `nowhere` is not declared"),
            ("mov.u32 %r1 1;", "line 5: expected `,` or `;`, but found `1`"),
            ("mov.u32 %r1, 0x;", "line 5: expected a number"),
            ("mov.u32 %r1, é;", "line 5: unexpected character 'é'"),
            ("/* never closed", "line 5: the closing `*/` is missing"),
            ("{", "line 6: expected an instruction, a declaration or `}`, but found the end"),
            (".reg .b32 %x<999999999>;", "line 5: there are more than"),
            (".local .b8 x[99999][99999];", "line 5: `x` is too large"),
            (
                &format!("mov.u32 %r1, {};", "{".repeat(100_000)),
                "line 5: the operand nests too deeply",
            ),
        ] {
            let error = Module::from_ptx(stream.context(), &module(body)).unwrap_err();
            assert!(error.log().unwrap().contains(expected), "{error}");
        }
    });
}

#[test]
fn a_kernel_that_cannot_be_run_to_its_end_says_why() {
    use FindingKind::*;
    for (body, kind, expected) in [
        ("wgmma.fence.sync.aligned;", Unsupported, "`wgmma.fence.sync.aligned` (PTX line 5)"),
        ("mov.u32 %r1, %clusterid.x;", Unsupported, "`mov.u32`"),
        ("mov.u32 %r1, %warpid; bar.sync %r1;", Stuck, "never match up"),
        (
            "setp.eq.u32 %p, %laneid, 0; @%p shfl.sync.up.b32 %r1, 0, 1, 0, -1; @!%p shfl.sync.idx.b32 %r1, 0, 1, 0, -1;",
            Stuck,
            "never match up",
        ),
        ("AGAIN: bar.sync 0; bra AGAIN;", Stuck, "does not end"),
        (".local .b8 x[4]; ld.local.u32 %r1, [x+4];", OutOfBounds, "local memory"),
        (".local .b8 x[999999];", Fault, "stack overflows"),
    ] {
        on(Config::new(), |machine, stream, other| {
            let error = run(stream, &module(body), Launch::new(1, 33)).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
            assert_eq!(machine.take_findings()[0].kind(), kind);
            std::mem::forget((stream.clone(), other.clone()));
        });
    }
}

#[test]
fn an_unsupported_instruction_that_is_never_reached_does_no_harm() {
    let body = "ld.param.u64 %rd1, [data]; st.u32 [%rd1], 9; ret; wgmma.fence.sync.aligned;";
    on(Config::new(), |_, stream, _| {
        assert_eq!(run(stream, &module(body), Launch::new(1, 1)).unwrap()[0], 9)
    });
}
