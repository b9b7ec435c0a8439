// Each way in which a source makes an instance of a template, and each kind of argument.
#include <cuComplex.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>

#include <cuda/std/tuple>

#define FILE_NUMBER 1
#include "scale.cuh"

template __global__ void ops::scale<__nv_bfloat16, -2>(__nv_bfloat16 *, int);
template <> __global__ void ops::scale<long, 0>(long *x, int) { *x = 77; }

#define INSTANCE(T) template __global__ void ops::scale<T, 4>(T *, int);
INSTANCE(double)
INSTANCE(long)
INSTANCE(long long)

enum class Step : unsigned char { Down = 3, Up = 200 };

template <Step S, bool Twice, size_t By> __global__ void walk(int *x) {
    *x += (S == Step::Up ? 1 : -1) * (Twice ? 2 : 1) * static_cast<int>(By);
}

static __device__ float negate(float x) { return -x; }
template <int N> __device__ float plus(float x) { return x + N; }
template <float (*F)(float), typename T> static __global__ void apply(T *x) { *x = F(*x); }

template <typename... Terms> __global__ void total(double *out, Terms... terms) {
    const double all[] = {0.0, static_cast<double>(terms)...};
    for (double term : all) *out += term;
}

template <typename T> struct Pair {
    const T *first;
    bool subtract;
    T second;
};
template <typename T> __global__ void combine(const __grid_constant__ Pair<T> pair, T *out) {
    *out = pair.subtract ? *pair.first - pair.second : *pair.first + pair.second;
}

namespace {
template <typename T> struct Squared {
    __device__ T operator()(T x) const { return x * x; }
};
}  // namespace
template <typename Op> __global__ void map(int *x) { *x = Op()(*x); }

template <typename T> __global__ void swap_parts(T *z) { *z = {z->y, z->x}; }

// The size of a tuple rests on an index sequence, which each compiler makes in its own way.
struct Entry {
    cuda::std::tuple<int, double> key;
    int value;
};
__global__ void value_of(Entry entry, int *out) { *out = entry.value; }

__global__ void rotate(const cuComplex *z, cuDoubleComplex by, cuDoubleComplex *out) {
    *out = cuCmul(cuComplexFloatToDouble(*z), by);
}

__global__ void widen(const __nv_fp8_e4m3 *a, __nv_fp8_e5m2 b, const __nv_fp8x2_e4m3 *packed, __nv_bfloat162 pair,
                      unsigned *bits) {
    bits[0] = a->__x, bits[1] = b.__x, bits[2] = packed->__x, bits[3] = __bfloat16_as_ushort(pair.y);
}

__global__ void last_word(char tag, const __grid_constant__ CUtensorMap map, unsigned long long *out) {
    *out = map.opaque[15] + tag;
}

// Nothing calls this. It is enough that nvcc compiles it.
void launch_all(float *real, double *wide, int *whole, float2 *complex) {
    ops::scale<float, 4><<<1, 1>>>(real, 1);
    which_file<<<1, 1>>>(whole);
    walk<Step::Up, true, 5><<<1, 1>>>(whole);
    walk<Step::Down, false, 1><<<1, 1>>>(whole);
    apply<negate><<<1, 1>>>(real);
    apply<plus<3>><<<1, 1>>>(real);
    total<<<1, 1>>>(wide, 1, 2.0f);
    combine<<<1, 1>>>(Pair<float>{}, real);
    combine<<<1, 1>>>(Pair<double>{}, wide);
    map<Squared<int>><<<1, 1>>>(whole);
    swap_parts<<<1, 1>>>(complex);
}
