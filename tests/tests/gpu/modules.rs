//! Modules in every form, their variables, and kernels compiled at run time.

use cuda_safe::nvrtc::Program;
use cuda_safe::{ArgList, Dynamic, ErrorKind, Launch, Module, Result, Version};
use cuda_tests::{features, gpu, stall};

use crate::{assert_refused, one};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/features.ptx"));
const FATBIN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/features.fatbin"));

/// For an architecture that is not the device's, or with `own` for the one that is.
fn cubin(gpu: &cuda_tests::Gpu, own: bool) -> Vec<u8> {
    let program = Program::new(
        "__device__ int counter = 5; extern \"C\" __global__ void count() { counter += 3; }",
    );
    let other = if gpu.ctx.device().compute_capability().unwrap().major() == 7 {
        "-arch=sm_80"
    } else {
        "-arch=sm_75"
    };
    let program = if own { program } else { program.flag(other) };
    program.compile_cubin(gpu.ctx.device()).unwrap().as_bytes().into()
}

fn assert_counts(gpu: &cuda_tests::Gpu, module: &Module) -> Result<()> {
    let (count, counter) = (module.kernel::<()>("count")?, module.variable::<i32>("counter")?);
    stall(&gpu.a);
    unsafe { count.launch(&gpu.a, one(), ()).and(count.launch(&gpu.b, one(), ()))? };
    assert_eq!(gpu.b.read_variable(&counter)?, [11]);
    Ok(())
}

#[test]
fn a_loaded_modules_variables_are_ordered_against_its_kernels() -> Result<()> {
    let gpu = gpu();
    let module = Module::from_image(&gpu.ctx, PTX.as_bytes())?;
    assert_counts(&gpu, &module)?;
    assert_refused(module.variable::<f64>("weights"), "12 bytes of `weights`");
    assert!(module.variable::<u8>("absent").unwrap_err().to_string().contains("`absent`"));
    let weights = module.variable::<f32>("weights")?;
    drop(module);
    assert_refused(gpu.a.write_variable(&[1.0], &weights), "cannot copy 1 elements into 3");
    assert_eq!(gpu.a.read_variable(&weights)?, [1.0, 2.0, 3.0]);
    Ok(())
}

#[test]
fn a_slice_of_a_variable_leaves_the_other_elements_alone() -> Result<()> {
    let gpu = gpu();
    let weights = Module::from_image(&gpu.ctx, PTX.as_bytes())?.variable::<f32>("weights")?;
    stall(&gpu.a);
    gpu.a.write_variable(&[7.0], &weights.slice(1..2)?)?;
    gpu.a.write_variable(&[], &weights.slice(3..)?)?;
    assert_eq!(gpu.b.read_variable(&weights)?, [1.0, 7.0, 3.0]);
    assert_eq!(gpu.b.read_variable(&weights.slice(1..)?.slice(1..)?)?, [3.0]);
    assert_refused(weights.slice(2..4), "2..4 is not within 0..3");
    Ok(())
}

#[test]
fn linked_variables_are_typed_ordered_and_apart_in_each_context() -> Result<()> {
    let gpu = gpu();
    let (counter, weights) = (features::counter(&gpu.ctx)?, features::weights(&gpu.ctx)?);
    gpu.b.write_variable(&[100], &counter)?;
    stall(&gpu.a);
    gpu.a.write_variable(&[0.0, 0.0, 7.0], &weights)?;
    unsafe { features::count(&gpu.b, one())? };
    assert_eq!((gpu.ctx.new_stream()?.read_variable(&counter)?, weights.len()), (vec![107], 3));

    let other = gpu.ctx.device().new_context()?.new_stream()?;
    assert_eq!(other.read_variable(&features::counter(other.context())?)?, [5]);
    assert_refused(other.read_variable(&counter), "another context");
    Ok(())
}

#[test]
#[ignore = "needs a real GPU"]
fn cubins_and_fatbins_load_from_memory_and_from_a_stored_file() -> Result<()> {
    let gpu = gpu();
    let file = tempfile::NamedTempFile::new().unwrap();
    for image in [&cubin(&gpu, true)[..], FATBIN] {
        assert_counts(&gpu, &Module::from_image(&gpu.ctx, &[&[0], image].concat()[1..])?)?;
        std::fs::write(&file, image).unwrap();
        assert_counts(&gpu, &Module::from_file(&gpu.ctx, &file)?)?;
    }
    Ok(())
}

#[test]
fn an_image_cut_anywhere_is_refused_before_the_driver_sees_it() {
    let gpu = gpu();
    for image in [&cubin(&gpu, true)[..], FATBIN] {
        for len in (4..image.len()).step_by(7).chain([image.len() - 1]) {
            assert_refused(Module::from_image(&gpu.ctx, &image[..len]), "truncated");
        }
    }
    assert_refused(Module::from_image(&gpu.ctx, &[0xff, 0xfe, b'.', 0]), "not a cubin");
}

#[test]
fn ptx_newer_than_the_driver_gives_both_versions_the_log_and_the_remedy() {
    let gpu = gpu();
    let error =
        Module::from_ptx(&gpu.ctx, ".version 99.0\n.target sm_75\n.address_size 64\n").unwrap_err();
    let parts = [
        "PTX 99.0 for sm_75",
        &format!("driver is for CUDA {}", Version::driver().unwrap()),
        "update the driver",
    ];
    assert!(
        parts.iter().all(|part| error.to_string().contains(part)) && error.log().is_some(),
        "{error}"
    );
}

#[test]
#[ignore = "needs a real GPU"]
fn code_for_another_gpu_gives_both_architectures_and_the_remedy() {
    let gpu = gpu();
    let own = gpu.ctx.device().compute_capability().unwrap();
    let text = Module::from_image(&gpu.ctx, &cubin(&gpu, false)).unwrap_err().to_string();
    let theirs = if own.major() == 7 { "machine code for sm_80" } else { "machine code for sm_75" };
    let parts = [theirs, &format!("the GPU is sm_{}{}", own.major(), own.minor()), "CUDAARCHS"];
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn a_wrong_name_lists_the_kernels_present() {
    let gpu = gpu();
    let text =
        Module::from_ptx(&gpu.ctx, PTX).unwrap().kernel::<()>("cuont").unwrap_err().to_string();
    assert!(text.contains(r#"["cluster_width", "count", "far_end", "roll_call"]"#), "{text}");
}

#[test]
fn several_inputs_link_into_one_module() -> Result<()> {
    let gpu = gpu();
    let compile =
        |source: &str| Program::new(source).flag("-rdc=true").compile_ptx(gpu.ctx.device());
    let callee = compile("__device__ int counter = 5; __device__ int step() { return 3; }")?;
    let caller = compile(
        "extern __device__ int counter; __device__ int step(); extern \"C\" __global__ void count() { counter += step(); }",
    )?;
    assert_counts(&gpu, &Module::link(&gpu.ctx, &[callee.as_bytes(), caller.as_bytes()])?)?;
    assert!(Module::link(&gpu.ctx, &[callee.as_bytes(), callee.as_bytes()]).is_err());
    assert_refused(Module::link(&gpu.ctx, &[]), "no images");
    Ok(())
}

#[test]
fn a_relocatable_cubin_with_more_memory_than_bytes_links_and_runs() -> Result<()> {
    let gpu = gpu();
    let source = "__device__ int table[50000];
        extern \"C\" __global__ void reverse(int *x) {
            __shared__ int tile[8192];
            table[threadIdx.x] = tile[threadIdx.x] = x[threadIdx.x];
            __syncthreads();
            x[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
        }";
    let program = Program::new(source).flag("-rdc=true");
    // The simulator runs only PTX, and so checks the kernel's accesses.
    let image = match cuda_sim::is_installed() {
        true => program.compile_ptx(gpu.ctx.device())?,
        false => program.compile_cubin(gpu.ctx.device())?,
    };
    let kernel = Module::link(&gpu.ctx, &[image.as_bytes()])?.kernel::<(*mut i32,)>("reverse")?;
    let mut x = gpu.a.upload(&[1, 2, 3])?;
    unsafe { kernel.launch(&gpu.a, Launch::new(1, 3), (&mut x,))? };
    assert_eq!(gpu.a.download(&x)?, [3, 2, 1]);
    Ok(())
}

#[test]
fn a_run_time_argument_list_is_checked_and_ordered() -> Result<()> {
    let gpu = gpu();
    let kernel =
        Module::from_ptx(&gpu.ctx, cuda_kernels::ELEMENTWISE_PTX)?.kernel::<Dynamic>("sum_self")?;
    stall(&gpu.a);
    let mut data = gpu.a.upload(&[1, 2])?;
    let mut launch = |add_length: fn(&mut ArgList<'_>)| {
        let mut args = ArgList::new();
        add_length(args.push::<*mut i32>(&mut data));
        unsafe { kernel.launch(&gpu.b, Launch::linear(2), args) }
    };
    assert_refused(launch(|_| {}), "the 1 asked for have [8]");
    assert_refused(launch(|args| _ = args.push::<usize>(2)), "have [8, 8]");
    launch(|args| _ = args.push::<i32>(2))?;
    assert_eq!(gpu.a.download(&data)?, [2, 3]);
    Ok(())
}

#[test]
fn nvrtc_finds_the_toolkits_headers_and_takes_source_saved_on_windows() -> Result<()> {
    let gpu = gpu();
    let source = "#include <cuda_fp16.h>\n#include <cooperative_groups.h>\n#define TWICE(x) \\\n ((x) + (x))\n\
        extern \"C\" __global__ void k(float *out) {\n\
        out[cooperative_groups::this_thread_block().thread_rank()] = TWICE(__float2half(1.5f));\n}\n";
    for source in [source.into(), format!("\u{feff}{}", source.replace('\n', "\r\n"))] {
        let compiled = Program::new(source).compile_ptx(gpu.ctx.device())?;
        let kernel =
            Module::from_image(&gpu.ctx, compiled.as_bytes())?.kernel::<(*mut f32,)>("k")?;
        let mut out = gpu.a.zeros(2)?;
        unsafe { kernel.launch(&gpu.a, Launch::new(1, 2), (&mut out,))? };
        assert_eq!(gpu.a.download(&out)?, [3.0; 2]);
    }
    Ok(())
}

#[test]
fn nvrtcs_errors_and_warnings_reach_the_caller() {
    let gpu = gpu();
    let device = gpu.ctx.device();
    let error = Program::new("\n__global__ void k() { oops; }").compile_ptx(device).unwrap_err();
    assert_eq!((error.kind(), error.location().file()), (ErrorKind::Compiler, file!()));
    assert!(
        error.log().unwrap().contains("program.cu(2): error") && error.to_string().contains("oops"),
        "{error}"
    );
    let compiled = Program::new("__global__ void k() { int idle; }").compile_ptx(device).unwrap();
    assert!(compiled.log().contains("idle"));
    assert_refused(compiled.symbol("k"), "was not asked for");
    assert_refused(Program::new("\0").compile_ptx(device), "NUL");
}

#[test]
fn ptx_loads_with_any_kind_of_line_end() -> Result<()> {
    let gpu = gpu();
    for end in ["\r", "\r\n"] {
        let module = Module::from_ptx(&gpu.ctx, &cuda_kernels::ELEMENTWISE_PTX.replace('\n', end))?;
        assert!(module.kernel_names()?.contains(&"add".into()));
    }
    Ok(())
}
