// Kernels behind `extern "C"` functions, in the forms that libraries use.
#include <cstdint>
#include <stdexcept>

#define FILE_NUMBER 2
#include "scale.cuh"

#define WRAPPER(name, T) \
    extern "C" void name(T *x, int n, cudaStream_t s) { ops::scale<T, 3><<<1, n, 0, s>>>(x, n); }
WRAPPER(triple_f32, float)
WRAPPER(triple_i32, int)

static __global__ void copy_one(const int *from, int *to) { *to = *from; }

extern "C" {

void copy_with_integer(int64_t queue, const int *from, int *to) {
    copy_one<<<1, 1, 0, reinterpret_cast<cudaStream_t>(queue)>>>(from, to);
}

static void launch_copy(const void *from, void *to, void *on) {
    copy_one<<<1, 1, 0, static_cast<cudaStream_t>(on)>>>(static_cast<const int *>(from), static_cast<int *>(to));
}
void copy_with_pointer(const void *from, void *to, void *stream) { launch_copy(from, to, stream); }

void copy_on_default_stream(const int *from, int *to) { copy_one<<<1, 1>>>(from, to); }

// It clears the error of its launch, and tells nobody.
int name_file(int *out, int threads, int *blocks_used, cudaStream_t s) {
    which_file<<<1, threads, 0, s>>>(out);
    cudaGetLastError();
    *blocks_used = 1;
    return threads + 1;
}

cudaError_t clear(int *x, size_t bytes, cudaStream_t s) {
    return bytes % sizeof(int) ? cudaErrorInvalidValue : cudaMemsetAsync(x, 0, bytes, s);
}

void refuse(cudaStream_t) { throw std::invalid_argument("no such size"); }

// In registers, its first half is a float and some padding.
struct Line {
    float slope;
    double offset;
};
Line mirrored(Line line) { return {-line.slope, line.offset}; }

}  // extern "C"

__constant__ int bias;
__global__ void read_bias(int *out) { *out = bias; }

extern "C" cudaError_t set_bias(const int *value, cudaStream_t s) {
    return cudaMemcpyToSymbolAsync(bias, value, sizeof bias, 0, cudaMemcpyDeviceToDevice, s);
}

static __global__ void through_shared(int *out, int last) {
    extern __shared__ int words[];
    words[last] = last;
    *out = *static_cast<volatile int *>(words + last);
}

extern "C" cudaError_t use_shared(int *out, int bytes, cudaStream_t s) {
    cudaFuncSetAttribute(through_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
    cudaLaunchConfig_t config = {};
    config.gridDim = config.blockDim = 1;
    config.dynamicSmemBytes = bytes;
    config.stream = s;
    return cudaLaunchKernelEx(&config, through_shared, out, bytes / 4 - 1);
}

extern "C" void clear_rows(int *x, cudaStream_t s) { cudaMemset2DAsync(x, 4, 0, 4, 1, s); }

// Sources define short names, which the code that the builder adds must not use.
#define T 1
#define R 2
#define A 3
