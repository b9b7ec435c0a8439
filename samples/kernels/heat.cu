/// One Jacobi step on the inside of an n by n grid. `residual` gets the largest change, as the bits
/// of a float, which order as integers do while it is not negative.
__global__ void relax(const float *from, float *to, unsigned *residual, int n) {
    const int x = 1 + blockIdx.x * blockDim.x + threadIdx.x, y = 1 + blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n - 1 || y >= n - 1) return;
    const int at = y * n + x;
    const float mean = 0.25f * ((from[at - 1] + from[at + 1]) + (from[at - n] + from[at + n]));
    to[at] = mean;
    if (residual) atomicMax(residual, __float_as_uint(fabsf(mean - from[at])));
}
