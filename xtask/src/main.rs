//! `cargo xtask`. It needs no toolkit to build, so it runs when nothing else does.

mod bundle;
mod doctor;
mod gpu;
mod layers;

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context as _, Result, bail};
use clap::Parser;
use cuda_sys_toolkit::Search;

/// Builds and runs the parts of this workspace.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run all samples or one; `samples --help` has the options
    #[command(disable_help_flag = true)]
    Samples {
        #[arg(allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Run every test, those that need a GPU too if there is one
    Test {
        /// Only tests whose names contain this
        filter: Option<String>,
    },
    /// Run the benchmarks beside the raw driver and cudarc, and redraw docs/bandwidth.svg
    Bench {
        /// Only benchmarks whose names match this
        filter: Option<String>,
    },
    /// Download the CUDA toolkit and libclang, if they are missing
    Setup,
    /// Report on the toolkit, libclang, the C++ compiler, the driver and the GPUs
    Doctor,
    /// Write target/bundle, for a GPU machine with no Rust
    Bundle,
    /// Check that cuda-safe's modules import only from earlier layers
    Layers,
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// `false` means that the task failed, and has said so itself.
fn run(task: Task) -> Result<bool> {
    match task {
        Task::Samples { args } => {
            // From the user's own folder, since the arguments may name files.
            let mut run = for_this_machine(cargo("run")?);
            succeeds(run.args(["--release", "--package", "cuda-samples", "--"]).args(args))
        }
        Task::Test { filter } => {
            let mut test = for_this_machine(cargo("test")?);
            test.args(["--workspace", "--no-fail-fast", "--"]).args(filter);
            match gpu::probe() {
                Ok(_) => {
                    test.arg("--include-ignored").env("CUDA_TESTS_ON", "gpu");
                    let major = Search::from_env().toolkit()?.version().major();
                    let torch = Command::new("python3").args(["-c", "import torch"]).output();
                    let sanitizer = Command::new("compute-sanitizer").arg("--version").output();
                    for (tests, installed) in [
                        ("racecheck", sanitizer.is_ok()),
                        ("cublas", gpu::has_library(&format!("libcublas.so.{major}"))),
                        ("nccl", gpu::has_library("libnccl.so.2")),
                        ("pytorch", torch.is_ok_and(|output| output.status.success())),
                        ("opengl", gpu::has_library("libEGL.so.1")),
                        ("vulkan", gpu::has_library("libvulkan.so.1")),
                    ] {
                        if !installed {
                            eprintln!(
                                "Leaving out the tests with {tests}, which is not installed."
                            );
                            test.args(["--skip", tests]);
                        }
                    }
                    // These need no GPU, and .ci/run has them.
                    test.args(["--skip", "elsewhere::"]);
                }
                Err(why) => eprintln!("Testing on the simulator, since {why}."),
            }
            succeeds(&mut test)
        }
        Task::Bench { filter } => {
            if let Err(why) = gpu::probe() {
                bail!("The benchmarks need a real GPU, and never use the simulator: {why}.");
            }
            let mut bench = for_this_machine(cargo("bench")?);
            bench.env("CUDA_BENCH_CHART", workspace().join("docs/bandwidth.svg"));
            succeeds(
                bench
                    .args([
                        "--package",
                        "cuda-safe",
                        "--features",
                        "nccl,nvrtc,nvtx,offload",
                        "--benches",
                        "--",
                    ])
                    .args(filter),
            )
        }
        Task::Setup => {
            let search = Search::from_env().fetch(true);
            let (toolkit, libclang) = (search.toolkit()?, search.libclang()?);
            println!("CUDA {} is in {}", toolkit.version(), toolkit.root().display());
            println!("libclang is {}", libclang.path().display());
            Ok(true)
        }
        Task::Doctor => Ok(doctor::report()),
        Task::Layers => layers::run(&workspace().join("cuda-safe/src")),
        Task::Bundle => bundle::write().map(|()| true),
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

/// A Cargo command for this workspace. Whatever is missing is fetched first, where the user sees
/// it happen; a build script would do it in silence.
fn cargo(subcommand: &str) -> Result<Command> {
    let search = Search::from_env();
    search.toolkit()?;
    search.libclang()?;
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.arg(subcommand).arg("--manifest-path").arg(workspace().join("Cargo.toml"));
    // `cargo run` has set these for xtask. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|n| n.starts_with("CARGO_PKG_") || n.starts_with("CARGO_MANIFEST_"))
        {
            command.env_remove(name);
        }
    }
    Ok(command)
}

/// Has nvcc compile only for this machine's GPUs, or for one that the simulator runs, unless the user
/// has chosen. That takes a fraction of the time of the default, which has every major architecture.
fn for_this_machine(mut cargo: Command) -> Command {
    if Search::from_env().architectures().is_none() {
        cargo.env("CUDAARCHS", if gpu::probe().is_ok() { "native" } else { "80" });
    }
    cargo
}

fn succeeds(command: &mut Command) -> Result<bool> {
    Ok(command.status().context("cannot run Cargo")?.success())
}
