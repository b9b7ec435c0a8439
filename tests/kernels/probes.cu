#include <cstddef>
#include <cstdint>

static __device__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

static __device__ void spin(unsigned milliseconds) {
    const unsigned long long end = now() + milliseconds * 1000000ull;
    while (now() < end) {
    }
}

/// Keeps its stream busy.
extern "C" __global__ void delay(unsigned milliseconds) { spin(milliseconds); }

/// Keeps its stream busy until the host sets `*flag`, or for `milliseconds` at most.
extern "C" __global__ void wait_for_host(const unsigned *flag, unsigned milliseconds) {
    const volatile unsigned *word = flag;
    const unsigned long long end = now() + milliseconds * 1000000ull;
    while (*word == 0 && now() < end) {
    }
}

/// Waits, and then sets `*out`.
extern "C" __global__ void delayed_store(int *out, int value, unsigned milliseconds) {
    spin(milliseconds);
    *out = value;
}

/// Waits, and then kills its context. Tests that can reach a GPU use this, and never a bad or
/// misaligned address, which spoils the card's OpenGL for later processes (see docs/sharing.md).
extern "C" __global__ void delayed_trap(unsigned milliseconds) {
    spin(milliseconds);
    __trap();
}

/// Sets a word that others may be watching.
extern "C" __global__ void set_flag(unsigned *flag, unsigned value) { atomicExch_system(flag, value); }

/// Copies one element from the address that `table` holds.
extern "C" __global__ void gather(const unsigned long long *table, int *out) {
    *out = *reinterpret_cast<const int *>(*table);
}

/// Stores the grid's size, the block's size and the bytes of dynamic shared memory.
extern "C" __global__ void shape(unsigned *out) {
    if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x + threadIdx.y + threadIdx.z != 0) return;
    unsigned shared;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared));
    const unsigned sizes[7] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z, shared};
    for (int i = 0; i < 7; ++i) out[i] = sizes[i];
}

/// Stores whether the pointer is null.
__global__ void is_null(const float *pointer, int *out) { *out = pointer == nullptr; }

namespace outer {
namespace inner {

/// Stores each scalar, in order.
__global__ void scalars(double *__restrict__ out, bool type, signed char stream, uint8_t launch, short a,
                        uint16_t b, const int c, unsigned d, long long e, uint64_t f, size_t g, float h,
                        double i) {
    const double values[12] = {double(type), double(stream), double(launch), double(a), double(b), double(c),
                               double(d),    double(e),      double(f),      double(g), double(h), i};
    for (int k = 0; k < 12; ++k) out[k] = values[k];
}

}  // namespace inner
}  // namespace outer

/// Marks the multiprocessor of each block among 256, and stays there for a millisecond.
extern "C" __global__ void visit(unsigned *seen) {
    unsigned own;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(own));
    atomicExch(&seen[own % 256], 1);
    spin(1);
}
