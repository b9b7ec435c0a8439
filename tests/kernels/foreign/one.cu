// Written as a program of its own would be, with no thought of Rust.
#include <cuda_bf16.h>

#include <cub/block/block_reduce.cuh>

#include "shapes.h"

typedef struct {
    int low : 4, high : 4;
    int whole;
} Flags;

union Word {
    float real;
    unsigned bits;
};

#pragma pack(push, 1)
struct Packed {
    char tag;
    int value;
};
#pragma pack(pop)

class Secret {
    int hidden;

  public:
    int shown;
    __device__ int sum() const { return hidden + shown; }
};

template <typename T> struct Span {
    T *data;
    size_t size;
};

struct Opaque;
enum Mode { Off, On = 0x80000000u };

namespace geometry {

/** Copies a body, moved along its axis. */
__global__ void move(Body body, float distance, Body *out) {
    body.position.x += static_cast<int>(body.axis) * distance;
    body.mass += body.next ? body.next->mass : 0;
    body.visible = !body.visible;
    *out = body;
}

}  // namespace geometry

__global__ void odd_types(Flags flags, Word word, Packed packed, Secret secret, Mode mode, __int128 wide, int out[]) {
    const int values[6] = {flags.high + flags.whole, int(word.bits), packed.value, secret.sum(), mode == On, int(wide >> 100)};
    for (int i = 0; i < 6; ++i) out[i] = values[i];
}

__global__ void short_floats(__half a, __nv_bfloat16 b, const __half2 *pairs, __nv_bfloat16 *out, bool *same) {
    *out = __float2bfloat16(__half2float(a) + __bfloat162float(b) + __high2float(*pairs));
    *same = a == pairs->x;
}

__global__ void vectors(char tag, double2 a, uchar3 b, const float (*rows)[2], float4 *out) {
    *out = make_float4(tag, a.y, b.z, rows[1][1]);
}

__global__ void bytes(const void *from, void *to, size_t n, const int *maybe) {
    static_cast<char *>(to)[n] = static_cast<const char *>(from)[n] + (maybe ? *maybe : 100);
}

__global__ void unmappable(const float *const *rows, Opaque *, void (*)(int), Span<float> out) {
    out.data[out.size - 1] = rows[0][0];
}

__global__ void scale(float *data, float by) { *data *= by; }
__global__ void scale(int *data, int by) { *data *= by + 1; }

namespace reduce {
template <typename T, int Threads> __global__ void sum(const T *in, T *out) {
    __shared__ typename cub::BlockReduce<T, Threads>::TempStorage storage;
    const T total = cub::BlockReduce<T, Threads>(storage).Sum(in[threadIdx.x]);
    if (threadIdx.x == 0) *out = total;
}
}  // namespace reduce

static __global__ void fn(int *out) { *out = SEVEN; }

namespace {
__global__ void hidden(int *out) { *out = 1; }
}  // namespace

template <int N> __global__ void constant(int *out) { *out = N; }

// cuda-kernels and two.cu both have a kernel of this name.
extern "C" __global__ void sum_self(int *data, int) { *data += 10; }

int helper() { return 1; }
extern "C" int foreign_helpers() { return helper() + helper_elsewhere(); }

int main() {
    defined_elsewhere<<<1, 1>>>(nullptr);
    return helper();
}
