/// Doubles one element with each thread.
__global__ void double_each(int *data) { data[threadIdx.x] *= 2; }
