__managed__ int tally = 5;

namespace tables {
static __device__ __managed__ float steps[3] = {1, 2, 3};
}

struct Point {
    int x, y;
};

namespace {
__managed__ Point origin = {1, 2};
}

extern "C" {
__managed__ volatile short square[2][2] = {{1, 2}, {3, 4}};
}

/// Adds the last step to the tally.
extern "C" __global__ void step() { tally += static_cast<int>(tables::steps[2]); }

/// Moves the origin.
extern "C" __global__ void nudge() { ++origin.x; }
