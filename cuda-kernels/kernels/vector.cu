// The kernels behind fill, axpy and sum. Each moves 16 bytes at a time where the addresses allow,
// and works with any one-dimensional launch whose blocks are a whole number of warps.
#include <cstddef>
#include <cstdint>

static __device__ size_t first() { return static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x; }

static __device__ size_t stride() { return static_cast<size_t>(gridDim.x) * blockDim.x; }

/// How many groups of four can be moved whole.
static __device__ size_t quads(size_t n, const float *a, const float *b) {
    return (reinterpret_cast<uintptr_t>(a) | reinterpret_cast<uintptr_t>(b)) % 16 == 0 ? n / 4 : 0;
}

static __device__ double warp_sum(double value) {
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_down_sync(0xffffffffu, value, distance);
    return value;
}

namespace unchecked {

/// Sets the first `n` elements to `value`.
__global__ void fill(float *x, float value, size_t n) {
    const size_t whole = quads(n, x, x);
    for (size_t i = first(); i < whole; i += stride()) {
        reinterpret_cast<float4 *>(x)[i] = make_float4(value, value, value, value);
    }
    for (size_t i = 4 * whole + first(); i < n; i += stride()) x[i] = value;
}

/// Adds `a * x[i]` to `y[i]`, for each `i` below `n`.
__global__ void axpy(float a, const float *__restrict__ x, float *__restrict__ y, size_t n) {
    const size_t whole = quads(n, x, y);
    for (size_t i = first(); i < whole; i += stride()) {
        const float4 u = reinterpret_cast<const float4 *>(x)[i], v = reinterpret_cast<float4 *>(y)[i];
        reinterpret_cast<float4 *>(y)[i] =
            make_float4(fmaf(a, u.x, v.x), fmaf(a, u.y, v.y), fmaf(a, u.z, v.z), fmaf(a, u.w, v.w));
    }
    for (size_t i = 4 * whole + first(); i < n; i += stride()) y[i] = fmaf(a, x[i], y[i]);
}

/// Adds the first `n` elements to `*total`.
__global__ void sum(const float *__restrict__ x, size_t n, double *total) {
    const size_t whole = quads(n, x, x);
    double own = 0;
#pragma unroll 4
    for (size_t i = first(); i < whole; i += stride()) {
        const float4 u = reinterpret_cast<const float4 *>(x)[i];
        own += (static_cast<double>(u.x) + u.y) + (static_cast<double>(u.z) + u.w);
    }
    for (size_t i = 4 * whole + first(); i < n; i += stride()) own += x[i];

    __shared__ double of_warp[32];
    own = warp_sum(own);
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = own;
    __syncthreads();
    if (threadIdx.x >= 32) return;
    own = warp_sum(threadIdx.x < blockDim.x / 32 ? of_warp[threadIdx.x] : 0);
    if (threadIdx.x != 0) return;
#if __CUDA_ARCH__ >= 600
    atomicAdd(total, own);
#else
    // These GPUs have no atomic addition of doubles.
    auto *bits = reinterpret_cast<unsigned long long *>(total);
    for (unsigned long long seen = *bits, guess = ~seen; seen != guess;) {
        guess = seen;
        seen = atomicCAS(bits, guess, __double_as_longlong(__longlong_as_double(guess) + own));
    }
#endif
}

}  // namespace unchecked
