// Managed variables, and a pointer variable that the host binds.

__managed__ int tally = 5;

namespace tables {
static __device__ __managed__ float steps[3] = {1, 2, 3};
}

__device__ int *link_target;

/// Adds the last step to the tally.
extern "C" __global__ void step() { tally += static_cast<int>(tables::steps[2]); }

/// Adds to the element that the link points at.
extern "C" __global__ void add_through_link(int amount) { *link_target += amount; }
