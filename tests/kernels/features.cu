// Variables, large shared memory, cooperation and clusters. Built linked, and in each loadable form.
#include <cooperative_groups.h>

__device__ int counter = 5;
__constant__ float weights[3] = {1, 2, 3};

/// Adds the last weight to the counter.
extern "C" __global__ void count() { counter += static_cast<int>(weights[2]); }

/// Passes a value through the last of `words` words of dynamic shared memory.
extern "C" __global__ void __launch_bounds__(128) far_end(unsigned words, int *out) {
    extern __shared__ int dynamic[];
    __shared__ int fixed[4];
    volatile int *both[2] = {dynamic + words - 1, fixed + words % 4};
    *both[0] = words;
    *both[1] = 1;
    *out = *both[0] + *both[1];
}

/// Each block counts itself in, and then stores how many have.
extern "C" __global__ void roll_call(int *present, int *seen) {
    if (threadIdx.x == 0) atomicAdd(present, 1);
    cooperative_groups::this_grid().sync();
    if (threadIdx.x == 0) seen[blockIdx.x] = atomicAdd(present, 0);
}

/// Stores the width of a cluster.
extern "C" __global__ void cluster_width(unsigned *out) {
#if __CUDA_ARCH__ >= 900
    if (blockIdx.x == 0) *out = cooperative_groups::this_cluster().dim_blocks().x;
#endif
}
