// Written for `nvcc -ptx`. The host pass does not compile.
#ifndef __CUDA_ARCH__
#error this file is for the device alone
#endif

__constant__ float gain = 2;
__managed__ int calls;

struct Range {
    char tag;
    float low, high;
};

#define CLAMP(name, T) \
    extern "C" __global__ void name(T *x, Range range) { *x = fminf(fmaxf(*x * gain, range.low), range.high), ++calls; }
CLAMP(clamp_f32, float)

template <typename T> __global__ void set(T *x, T value) { *x = value; }
template __global__ void set<bool>(bool *, bool);
