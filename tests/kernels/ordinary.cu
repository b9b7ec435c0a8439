// Kernels of the kinds that people write, for the simulator to meet unprepared. src/ordinary.rs
// says what each computes. They run with 128 threads a block, and one thread for each element.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define KERNEL(name) extern "C" __global__ void name(const unsigned *in, unsigned *out)

// No loop here may spin for ever.
constexpr int MOST_TRIES = 1000000;

static __device__ unsigned me() { return blockIdx.x * blockDim.x + threadIdx.x; }

// From 0.25 to 4.25.
static __device__ float tame(unsigned bits) { return 0.25f + (bits & 0xfff) / 1024.0f; }

KERNEL(block_sum) {
    __shared__ unsigned partial[128];
    partial[threadIdx.x] = in[me()];
    for (unsigned half = 64; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    __syncthreads();
    out[me()] = partial[0];
}

KERNEL(reverse) {
    extern __shared__ unsigned dynamic[];
    __shared__ unsigned char low[129];
    dynamic[threadIdx.x] = in[me()] & ~0xffu;
    low[threadIdx.x] = in[me()];
    const int odd = __syncthreads_count(in[me()] & 1);
    out[me()] = (dynamic[127 - threadIdx.x] | low[127 - threadIdx.x]) + odd;
}

KERNEL(histogram) {
    __shared__ unsigned bins[16];
    if (threadIdx.x < 16) bins[threadIdx.x] = 0;
    __syncthreads();
    atomicAdd(&bins[in[me()] % 16], 1);
    __syncthreads();
    if (threadIdx.x < 16) atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}

KERNEL(warp_scan) {
    unsigned sum = in[me()];
    for (unsigned distance = 1; distance < 32; distance *= 2) {
        const unsigned below = __shfl_up_sync(~0u, sum, distance);
        if (threadIdx.x % 32 >= distance) sum += below;
    }
    out[me()] = sum ^ __ballot_sync(~0u, in[me()] & 1);
}

// The two halves of a pair reach different shuffle instructions, which must be of one kind.
KERNEL(divergent_swap) {
    if (threadIdx.x & 1) {
        out[me()] = __shfl_xor_sync(~0u, in[me()], 1) * 3;
    } else {
        out[me()] = __shfl_xor_sync(~0u, in[me()] / 7, 1);
    }
}

KERNEL(local_sort) {
    unsigned digits[8];
    for (int count = 0; count < 8; ++count) {
        const unsigned digit = in[me()] >> 4 * count & 15;
        int at = count;
        for (; at > 0 && digits[at - 1] > digit; --at) digits[at] = digits[at - 1];
        digits[at] = digit;
    }
    for (int at = 0; at < 8; ++at) out[me()] |= digits[at] << 4 * at;
}

struct Pair {
    unsigned char small;
    unsigned long long large;
};

__device__ __noinline__ unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ unsigned square(unsigned n) { return n * n; }
__device__ unsigned (*functions[2])(unsigned) = {fibonacci, square};

__device__ __noinline__ Pair grow(Pair pair, unsigned *calls) {
    ++*calls;
    return {static_cast<unsigned char>(pair.small + 1), pair.large * 2};
}

KERNEL(calls) {
    unsigned calls = 0;
    Pair pair = {0, functions[in[me()] >> 31](in[me()] % 12)};
    while (calls < in[me()] % 3) pair = grow(pair, &calls);
    out[me()] = pair.large + 1000 * pair.small;
}

__constant__ short primes[5] = {2, -3, 5, -7, 11};

KERNEL(tables) {
    const unsigned x = in[me()];
    switch (x % 7) {
    case 0: out[me()] = primes[x % 5]; break;
    case 1: out[me()] = __popc(x) + __clz(x); break;
    case 2: out[me()] = __brev(x); break;
    case 3: out[me()] = __umulhi(x, x); break;
    case 4: out[me()] = static_cast<int>(x) / 1000; break;
    case 5: out[me()] = __byte_perm(x, 0, 0x0123); break;
    default: out[me()] = "simulator"[x % 9];
    }
}

KERNEL(vectors) {
    if (me() % 4 != 0) return;
    const uint4 v = __ldg(reinterpret_cast<const uint4 *>(in + me()));
    *reinterpret_cast<uint4 *>(out + me()) = make_uint4(v.w, v.z, v.y, v.x);
}

KERNEL(wide) {
    const unsigned __int128 x = in[me()];
    out[me()] = (x * x * x + 12345) / (x * 77 + 1) % 1000003;
}

KERNEL(lock) {
    bool done = false;
    for (int tries = 0; !done && tries < MOST_TRIES; ++tries) {
        if (atomicCAS(out + 1, 0, 1) == 0) {
            *static_cast<volatile unsigned *>(out) = *static_cast<volatile unsigned *>(out) + in[me()];
            __threadfence();
            atomicExch(out + 1, 0);
            done = true;
        }
    }
}

// The first lane spins until the last, which is further on in the code, lets it go.
KERNEL(hand_off) {
    volatile unsigned *flag = out + me() / 32 * 32;
    if (threadIdx.x % 32 == 0) {
        for (int tries = 0; *flag == 0 && tries < MOST_TRIES; ++tries) {
        }
        out[me() + 1] = *flag;
    }
    if (threadIdx.x % 32 == 31) *flag = in[me()] | 1;
}

KERNEL(single) {
    const float x = tame(in[me()]);
    out[me()] = __float_as_uint(sinf(x) + expf(x) + logf(x) + powf(x, 1.7f) + atan2f(x, 2) + fmodf(x, 0.375f) +
                                tanhf(x) + sqrtf(x) + cbrtf(x) + 1 / x + floorf(x));
}

KERNEL(twice) {
    const double x = tame(in[me()]);
    const double sum = sin(x * 1e6) + exp(x) + log(x) + pow(x, 1.7) + atan2(x, 2.0) + fmod(x, 0.375) + tanh(x) +
                       sqrt(x) + cbrt(x) + 1 / x + floor(x);
    // The digits that a float could not hold.
    out[me()] = __float_as_uint(2 + sin(sum * 1e6));
}

KERNEL(halves) {
    const float x = tame(in[me()]);
    const __half2 pair = __floats2half2_rn(x, 2 * x);
    const __half2 fused = __hfma2(pair, pair, pair);
    const __half one = hsqrt(__low2half(fused)) + hexp(__low2half(pair)) / __high2half(fused);
    out[me()] = __float_as_uint(__half2float(one) + __bfloat162float(__float2bfloat16(x) * __float2bfloat16(0.5f)));
}
