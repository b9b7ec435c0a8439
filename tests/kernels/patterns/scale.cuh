#pragma once

namespace ops {
/// Multiplies `n` elements by `N`.
template <typename T, int N> __global__ void scale(T *x, int n) {
    if (threadIdx.x < n) x[threadIdx.x] = x[threadIdx.x] * static_cast<T>(N);
}
}  // namespace ops

// Each file that includes this makes its own instance, with its own value.
template <typename T> static __global__ void which_file(T *out) { *out = FILE_NUMBER; }
