#include <cstddef>

/// Adds `bytes[i] * (position + i + 1)`, for each `i` below `n`, to `*total`, wrapping at 64 bits.
///
/// The weights make the sum depend on the order of the bytes. Any one-dimensional launch will do
/// whose blocks are a whole number of warps.
extern "C" __global__ void checksum(const unsigned char *bytes, size_t n, unsigned long long position,
                                    unsigned long long *total) {
    const size_t stride = static_cast<size_t>(gridDim.x) * blockDim.x;
    unsigned long long sum = 0;
    for (size_t i = static_cast<size_t>(blockIdx.x) * blockDim.x + threadIdx.x; i < n; i += stride) {
        sum += bytes[i] * (position + i + 1);
    }
    for (int distance = 16; distance > 0; distance /= 2) {
        sum += __shfl_down_sync(0xffffffffu, sum, distance);
    }
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}
