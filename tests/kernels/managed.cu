__managed__ int tally = 5;

namespace tables {
static __device__ __managed__ float steps[3] = {1, 2, 3};
}

/// Adds the last step to the tally.
extern "C" __global__ void step() { tally += static_cast<int>(tables::steps[2]); }
