//! What is read from nvcc's own output. No driver sees these images.

use std::fs;
use std::process::Command;

use super::*;

fn nvcc(source: &str, flags: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("k.cu"), source).unwrap();
    let mut nvcc = Command::new(cuda_sys_toolkit::Search::from_env().toolkit().unwrap().nvcc());
    nvcc.args(flags.split(' ')).args(["k.cu", "-o", "image"]).current_dir(&folder);
    assert!(nvcc.status().unwrap().success());
    fs::read(folder.path().join("image")).unwrap()
}

#[test]
fn a_relocatable_cubin_may_declare_more_memory_than_it_has_bytes() {
    let source = "__device__ int table[50000];
        __global__ void k(int *x) {
            __shared__ int tile[8192];
            tile[threadIdx.x] = table[*x];
            __syncthreads();
            *x = tile[*x];
        }";
    let cubin = nvcc(source, "-cubin -rdc=true -arch=sm_90");
    assert!(cubin.len() < 4 * 8192);
    assert_eq!(Image::new(&cubin).unwrap().globals, Globals::Mutable);
    assert!((4..cubin.len()).all(|len| Image::new(&cubin[..len]).is_err()));
}

#[test]
fn a_fatbins_variables_are_judged_over_all_its_entries() {
    let source = "#if __CUDA_ARCH__ >= 900
        SPACE int value;
        __global__ void k(int *x) { *x = value; }
        #else
        __global__ void k(int *x) { *x = 0; }
        #endif";
    for (space, newer, compress, expected) in [
        ("__device__", "sm_90", false, Globals::Mutable),
        ("__device__", "compute_90", false, Globals::Mutable),
        ("__constant__", "compute_90", false, Globals::Constant),
        ("__shared__", "compute_90", false, Globals::None),
        ("__device__", "compute_90", true, Globals::Mutable),
    ] {
        let flags = format!(
            "-fatbin -DSPACE={space} -Xfatbin -compress={compress} \
             -gencode arch=compute_75,code=sm_75 -gencode arch=compute_90,code={newer}"
        );
        assert_eq!(Image::new(&nvcc(source, &flags)).unwrap().globals, expected, "{flags}");
    }
}

#[test]
fn the_sizes_of_parameters_are_read_from_each_format() {
    let source = r#"template <int N> struct Bytes { char all[N]; };
        extern "C" __global__ void none() {}
        extern "C" __global__ void mixed(bool, float *, short, Bytes<24>, double) {}
        extern "C" __global__ void large(int, Bytes<20000>, int *) {}"#;
    let expected = [("large", &[4, 20000, 8][..]), ("mixed", &[1, 8, 2, 24, 8]), ("none", &[])];
    let expected = expected.map(|(name, sizes)| (name.into(), sizes.into())).into();
    let read = |flags: &str| super::super::parameters::of_image(&nvcc(source, flags));
    for flags in
        ["-ptx -G", "-cubin -arch=sm_80", "-cubin -arch=sm_90", "-fatbin -Xfatbin -compress=false"]
    {
        assert_eq!(read(flags), expected, "{flags}");
    }
    assert!(read("-fatbin -Xfatbin -compress-all").is_empty());
}
