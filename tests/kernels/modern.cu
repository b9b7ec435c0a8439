// Kernels that use the libraries of recent toolkits. Each takes 1,024 words, and replaces some of them.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cuda/barrier>
#include <cuda_fp8.h>
#include <mma.h>

namespace cg = cooperative_groups;
namespace wmma = nvcuda::wmma;

/// Each of 32 threads sums a list of its own on the heap: `x[i]` becomes `3 * x[i] + 3`.
__global__ void heap(unsigned *x) {
    volatile unsigned *list = new unsigned[3];
    if (list == nullptr) return;
    for (unsigned i = 0; i < 3; ++i) list[i] = x[threadIdx.x] + i;
    x[threadIdx.x] = list[0] + list[1] + list[2];
    delete[] list;
}

/// A cooperative grid of 4 blocks of 32 threads reverses the first 128 words.
__global__ void reverse_in_grid(unsigned *x) {
    const cg::grid_group grid = cg::this_grid();
    const unsigned value = x[127 - grid.thread_rank()];
    grid.sync();
    x[grid.thread_rank()] = value;
}

/// Each of 128 threads gets the sum of its tile of 64.
__global__ void wide_tiles(unsigned *x) {
    __shared__ cg::block_tile_memory<128> scratch;
    const auto tile = cg::tiled_partition<64>(cg::this_thread_block(scratch));
    x[threadIdx.x] = cg::reduce(tile, x[threadIdx.x], cg::plus<unsigned>());
}

/// 128 threads reverse the first 128 words, through an asynchronous copy and a barrier object.
__global__ void reverse_with_barrier(unsigned *x) {
    __shared__ alignas(16) unsigned tile[128];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> arrived;
    const cg::thread_block block = cg::this_thread_block();
    if (threadIdx.x == 0) init(&arrived, blockDim.x);
    block.sync();
    cuda::memcpy_async(block, tile, x, cuda::aligned_size_t<16>(sizeof tile), arrived);
    arrived.arrive_and_wait();
    x[threadIdx.x] = tile[127 - threadIdx.x];
}

/// 32 threads round their words, as floats, to the nearest e4m3 number.
__global__ void through_fp8(unsigned *x) { x[threadIdx.x] = float(__nv_fp8_e4m3(float(x[threadIdx.x]))); }

/// One warp multiplies two 16 × 16 matrices of small numbers, the first by rows and the second by columns.
__global__ void tensor_cores(unsigned *x) {
    __shared__ alignas(32) __half inputs[512];
    __shared__ alignas(32) float product[256];
    for (unsigned i = threadIdx.x; i < 512; i += 32) inputs[i] = float(x[i]);
    __syncwarp();
    wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
    wmma::load_matrix_sync(a, inputs, 16);
    wmma::load_matrix_sync(b, inputs + 256, 16);
    wmma::fill_fragment(c, 0);
    wmma::mma_sync(c, a, b, c);
    wmma::store_matrix_sync(product, c, 16, wmma::mem_row_major);
    __syncwarp();
    for (unsigned i = threadIdx.x; i < 256; i += 32) x[i] = product[i];
}
