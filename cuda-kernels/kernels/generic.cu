// A template, whose instances share one generic launcher.

/// Stores `a[i] + b[i]` in `sum[i]`, for each `i` below `n`.
template <typename T> __global__ void add_elements(const T *a, const T *b, T *sum, int n) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (n > 0 && i < static_cast<unsigned>(n)) sum[i] = a[i] + b[i];
}

template __global__ void add_elements(const float *, const float *, float *, int);
template __global__ void add_elements(const double *, const double *, double *, int);
template __global__ void add_elements(const int *, const int *, int *, int);
