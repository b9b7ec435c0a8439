//! The list of samples, and the little that they share.
#![allow(unsafe_code)]

mod all_reduce;
mod async_api;
mod bandwidth;
mod checksum;
mod cooperative;
mod decoder;
mod dependent_launch;
mod device_loop;
mod device_query;
mod driver_api;
mod fft;
mod futures;
mod gemm;
mod graph;
mod growable;
mod image;
mod ipc;
mod load;
mod matmul;
mod nvrtc;
mod offload;
mod opengl;
mod overlap;
mod partition;
mod peer_copy;
mod random;
mod runtime_api;
mod tensor_map;
mod trace;
mod unified_memory;
#[cfg(unix)]
mod vulkan;

use std::fmt;
use std::path::Path;

use anyhow::Result;
use cuda_safe::ErrorKind;

pub(crate) struct Sample {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) run: Run,
}

pub(crate) enum Run {
    Plain(fn() -> Result<()>),
    /// It needs compute capability 9.0, which the simulator is then given.
    OnHopper(fn() -> Result<()>),
    WithFile(fn(Option<&Path>) -> Result<()>),
    /// Both or neither.
    WithPictures(fn(Option<[&Path; 2]>) -> Result<()>),
}

pub(crate) const ALL: &[Sample] = &[
    Sample {
        name: "runtime-api",
        about: "a linked kernel, through raw runtime calls and then through the safe layer",
        run: Run::Plain(runtime_api::run),
    },
    Sample {
        name: "driver-api",
        about: "a kernel from a PTX file, in a context of its own",
        run: Run::Plain(driver_api::run),
    },
    Sample {
        name: "async-api",
        about: "the CPU goes on working while the GPU copies and computes",
        run: Run::Plain(async_api::run),
    },
    Sample {
        name: "device-query",
        about: "what each GPU is and can do",
        run: Run::Plain(device_query::run),
    },
    Sample {
        name: "bandwidth",
        about: "copy speed by size, direction and kind of memory",
        run: Run::Plain(bandwidth::run),
    },
    Sample {
        name: "checksum",
        about: "sums a file of any size on the GPU (by default, this program)",
        run: Run::WithFile(checksum::run),
    },
    Sample {
        name: "nvrtc",
        about: "a kernel that is written and compiled while the program runs",
        run: Run::Plain(nvrtc::run),
    },
    Sample {
        name: "matmul",
        about: "a tiled kernel template, checked against f64",
        run: Run::Plain(matmul::run),
    },
    Sample {
        name: "cooperative",
        about: "a whole grid synchronises inside one kernel",
        run: Run::Plain(cooperative::run),
    },
    Sample {
        name: "overlap",
        about: "uploads, kernels and downloads run at once, with no event in the code",
        run: Run::Plain(overlap::run),
    },
    Sample {
        name: "peer-copy",
        about: "device to device, by each route that the machine has",
        run: Run::Plain(peer_copy::run),
    },
    Sample {
        name: "graph",
        about: "many small kernels are captured once, and replayed with new inputs",
        run: Run::Plain(graph::run),
    },
    Sample {
        name: "futures",
        about: "async code awaits the GPU, under an executor of a dozen lines",
        run: Run::Plain(futures::run),
    },
    Sample {
        name: "offload",
        about: "a heat solver with OpenMP-style mapped grids; it writes a PNG",
        run: Run::WithFile(offload::run),
    },
    Sample {
        name: "unified-memory",
        about: "the host and kernels share managed memory, with no copy",
        run: Run::Plain(unified_memory::run),
    },
    Sample {
        name: "image",
        about: "rotates and blurs a picture, through textures and surfaces",
        run: Run::WithPictures(image::run),
    },
    Sample {
        name: "growable",
        about: "a buffer grows and shrinks at a fixed address, with no copy",
        run: Run::Plain(growable::run),
    },
    Sample {
        name: "ipc",
        about: "two processes take turns on one buffer",
        run: Run::Plain(ipc::run),
    },
    Sample {
        name: "opengl",
        about: "a kernel writes vertices, OpenGL draws them, and CUDA reads the picture",
        run: Run::Plain(opengl::run),
    },
    #[cfg(unix)]
    Sample {
        name: "vulkan",
        about: "CUDA draws frames in Vulkan's memory, ordered by a timeline semaphore",
        run: Run::Plain(vulkan::run),
    },
    Sample {
        name: "trace",
        about: "one call records a timeline, with NVTX ranges and names",
        run: Run::WithFile(trace::run),
    },
    Sample {
        name: "all-reduce",
        about: "processes sum their arrays through NCCL, on one machine or many",
        run: Run::Plain(all_reduce::run),
    },
    Sample {
        name: "gemm",
        about: "a batch of half-precision matrix products, with cuBLAS",
        run: Run::Plain(gemm::run),
    },
    Sample {
        name: "fft",
        about: "finds the tones in a signal and filters one out, with cuFFT",
        run: Run::Plain(fft::run),
    },
    Sample {
        name: "random",
        about: "normally distributed numbers, with cuRAND",
        run: Run::Plain(random::run),
    },
    Sample {
        name: "decoder",
        about: "GPT-2 as a graph: a tiny model, or the one in a safetensors file",
        run: Run::WithFile(decoder::run),
    },
    Sample {
        name: "load",
        about: "loads the tensors of a safetensors file (by default, one that it makes)",
        run: Run::WithFile(load::run),
    },
    Sample {
        name: "dependent-launch",
        about: "each kernel of a chain starts before the one ahead of it has ended",
        run: Run::OnHopper(dependent_launch::run),
    },
    Sample {
        name: "tensor-map",
        about: "the tensor memory accelerator moves the tiles of a matrix",
        run: Run::OnHopper(tensor_map::run),
    },
    Sample {
        name: "device-loop",
        about: "a solver iterates inside a graph until it converges",
        run: Run::Plain(device_loop::run),
    },
    Sample {
        name: "partition",
        about: "a short kernel's latency beside a busy neighbour, with and without a partition",
        run: Run::Plain(partition::run),
    },
];

impl Sample {
    /// Returns the simulated machine that it needs, if the default one will not do.
    pub(crate) fn machine(&self) -> Option<cuda_sim::Config> {
        matches!(self.run, Run::OnHopper(_))
            .then(|| cuda_sim::Config::new().compute_capability(9, 0))
    }

    pub(crate) fn usage(&self) -> String {
        match self.run {
            Run::Plain(_) | Run::OnHopper(_) => self.name.into(),
            Run::WithFile(_) => format!("{} [FILE]", self.name),
            Run::WithPictures(_) => format!("{} [IN.png OUT.png]", self.name),
        }
    }
}

/// The error of a sample that cannot run here, with the reason.
#[derive(Debug)]
pub(crate) struct Skip(String);

impl Skip {
    fn because(why: impl fmt::Display) -> anyhow::Error {
        anyhow::Error::msg(Self(format!("{why:#}")))
    }

    /// Turns the lack of an optional library, or of a feature of the GPU, into a reason to skip.
    fn if_missing(error: cuda_safe::Error) -> anyhow::Error {
        match error.kind() {
            ErrorKind::MissingLibrary | ErrorKind::Unsupported => Self::because(error),
            _ => error.into(),
        }
    }

    fn on_simulator(why: &str) -> Result<()> {
        match cuda_sim::is_installed() {
            true => Err(Self::because(format_args!("the simulator cannot run it, since {why}"))),
            false => Ok(()),
        }
    }
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn spaced(values: &[i32]) -> String {
    values.iter().map(i32::to_string).collect::<Vec<_>>().join(" ")
}
