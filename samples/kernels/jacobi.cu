// Solves 2.1 x[i] - x[i - 1] - x[i + 1] = b[i], where x is 0 beyond both ends.

/// Does one Jacobi sweep, and sets `*moved` if any element changes by more than `tolerance`.
extern "C" __global__ void sweep(const float *b, const float *x, float *next, int n, float tolerance,
                                 unsigned *moved) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float value = (b[i] + (i > 0 ? x[i - 1] : 0) + (i + 1 < n ? x[i + 1] : 0)) / 2.1F;
    if (fabsf(value - x[i]) > tolerance) atomicOr(moved, 1);
    next[i] = value;
}

/// Counts a round, and asks for another unless nothing has moved or `most` have run. One thread.
extern "C" __global__ void decide(unsigned *moved, unsigned *rounds, unsigned most,
                                  cudaGraphConditionalHandle again) {
    cudaGraphSetConditional(again, ++*rounds < most && *moved != 0);
    *moved = 0;
}
