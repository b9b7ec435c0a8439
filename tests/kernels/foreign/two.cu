// Uses the same names as one.cu for other things.
#include "shapes.h"

struct Flags {
    double other;
};

__global__ void defined_elsewhere(int *out) { *out = 2; }
__global__ void unpack(Flags flags, double *out) { *out = flags.other; }

namespace {
__global__ void hidden(int *out) { *out = 2; }
}  // namespace

template <int N> __global__ void constant(int *out) { *out = 2 * N; }

extern "C" __global__ void sum_self(int *data, int) { *data += 200; }

int helper() { return 20; }
int helper_elsewhere() { return helper() * 2; }
int main() { return helper(); }
