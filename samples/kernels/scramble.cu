/// Takes each of the first `n` elements `steps` steps along a linear congruential generator.
extern "C" __global__ void scramble(unsigned *data, unsigned n, unsigned steps) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    unsigned x = data[i];
    // Unrolled, the compiler would fold the steps together.
#pragma unroll 1
    for (unsigned step = 0; step < steps; ++step) x = x * 1664525u + 1013904223u;
    data[i] = x;
}
