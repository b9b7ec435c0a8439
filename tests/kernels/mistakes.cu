// Small kernels that are right if `careful` is set, and otherwise have the mistake that they are named
// for. Each is for one block of 64 threads and 64 words of `x`. None leaves its memory.
#include <cuda_pipeline.h>

/// A read may overtake another thread's write.
__global__ void reverse(unsigned *x, bool careful) {
    __shared__ unsigned tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    if (careful) __syncthreads();
    x[threadIdx.x] = tile[63 - threadIdx.x];
}

/// The next round's write may overtake this round's read.
__global__ void rotate_twice(unsigned *x, bool careful) {
    __shared__ unsigned tile[64];
    unsigned value = x[threadIdx.x];
    for (int round = 0; round < 2; ++round) {
        tile[threadIdx.x] = value;
        __syncthreads();
        value = tile[(threadIdx.x + 33) % 64];
        if (careful) __syncthreads();
    }
    x[threadIdx.x] = value;
}

/// The lanes of a warp need not run in step.
__global__ void swap_lanes(unsigned *x, bool careful) {
    __shared__ unsigned tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    if (careful) __syncwarp();
    x[threadIdx.x] = tile[threadIdx.x ^ 1];
}

/// A warp's barrier does not order another warp.
__global__ void swap_warps(unsigned *x, bool careful) {
    __shared__ unsigned tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    careful ? __syncthreads() : __syncwarp();
    x[threadIdx.x] = tile[threadIdx.x ^ 32];
}

/// Each level of a reduction needs a barrier.
__global__ void reduce(unsigned *x, bool careful) {
    __shared__ unsigned tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    for (unsigned half = 32; half > 0; half /= 2) {
        if (threadIdx.x < half) tile[threadIdx.x] += tile[threadIdx.x + half];
        if (careful) __syncthreads();
    }
    if (threadIdx.x == 0) *x = tile[0];
}

/// Counting needs an atomic.
__global__ void histogram(unsigned *x, bool careful) {
    __shared__ unsigned bins[4];
    if (threadIdx.x < 4) bins[threadIdx.x] = 0;
    __syncthreads();
    unsigned *bin = &bins[x[threadIdx.x] % 4];
    if (careful) {
        atomicAdd(bin, 1);
    } else {
        *bin += threadIdx.x + 1;
    }
    __syncthreads();
    x[threadIdx.x] = bins[threadIdx.x % 4];
}

/// The bytes of one word are separate, unless a thread writes its neighbour's.
__global__ void bytes(unsigned *x, bool careful) {
    __shared__ unsigned char tile[64];
    tile[careful ? threadIdx.x : threadIdx.x / 2 * 2] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[threadIdx.x / 2 * 2];
}

/// An asynchronous copy must be waited for, even by the thread that started it.
__global__ void copy_async(unsigned *x, bool careful) {
    __shared__ unsigned tile[64];
    __pipeline_memcpy_async(&tile[threadIdx.x], &x[threadIdx.x], 4);
    __pipeline_commit();
    if (careful) __pipeline_wait_prior(0);
    __syncthreads();
    x[threadIdx.x] = tile[threadIdx.x] + 1;
}

/// Half of the tile is never written. Reading that is harmless if the value is then dropped.
__global__ void half_written(unsigned *x, bool careful) {
    __shared__ volatile unsigned tile[64];
    if (threadIdx.x < 32) tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    const unsigned doubled = 2 * tile[threadIdx.x];
    x[threadIdx.x] = careful && threadIdx.x >= 32 ? 0 : doubled;
}

/// A dependent launch must wait before it reads what the kernel ahead writes.
__global__ void follow(unsigned *x, bool careful) {
#if __CUDA_ARCH__ >= 900
    if (careful) cudaGridDependencySynchronize();
    const unsigned value = *static_cast<volatile unsigned *>(&x[threadIdx.x]);
    cudaGridDependencySynchronize();
    x[threadIdx.x] = value + 1;
#endif
}

/// Writes through a pointer that it promised only to read.
__global__ void scribble(const unsigned *input) { *const_cast<unsigned *>(input) = 1; }
