// Kernels in which each thread handles one element. They are linked in, and also built to PTX.

static __device__ long long thread_index() {
    return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

/// Adds 1 to each of the first `n` elements.
extern "C" __global__ void sum_self(int *data, int n) {
    const long long i = thread_index();
    if (i < n) data[i] += 1;
}

/// Adds `amount` to each of the first `n` elements.
extern "C" __global__ void increment(int *data, int amount, int n) {
    const long long i = thread_index();
    if (i < n) data[i] += amount;
}

/// Sets `sum[i]` to `a[i] + b[i]` for each `i` below `n`. `sum` may be one of the inputs.
extern "C" __global__ void add(const float *a, const float *b, float *sum, int n) {
    const long long i = thread_index();
    if (i < n) sum[i] = a[i] + b[i];
}
