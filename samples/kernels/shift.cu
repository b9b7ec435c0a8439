/// Bound by the host, as a variable under OpenMP's `declare target link` is.
__device__ int *offset;

__global__ void shift(int *values, int n) {
    const int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < n) values[index] += *offset;
}
