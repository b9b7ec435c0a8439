// The parts of GPT-2 that are not matrix products, for one token at a time. Sums are in float.
// The token's position is read from memory, so that one graph serves every step.
#include <cuda_fp16.h>

namespace {

constexpr int kMostPositions = 1024;

struct Sum {
    __device__ float operator()(float a, float b) const { return a + b; }
};

struct Max {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines one value from each thread, and gives the result to all. A block is whole warps.
template <typename Op> __device__ float over_block(float value, Op op) {
    __shared__ float of_warp[32];
    for (int distance = 16; distance > 0; distance /= 2) {
        value = op(value, __shfl_xor_sync(0xffffffffU, value, distance));
    }
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / 32; ++warp) value = op(value, of_warp[warp]);
    __syncthreads();
    return value;
}

}  // namespace

// Sets x to the sum of the token's embedding and its position's.
template <typename T>
__global__ void embed(const T *words, const T *places, const int *tokens, const int *position, T *x,
                      int width) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= width) return;
    x[i] = float(words[size_t(tokens[*position]) * width + i]) + float(places[*position * width + i]);
}

// Adds delta and its bias to x, unless they are null, and writes the layer norm of x. One block.
template <typename T>
__global__ void add_and_norm(T *x, const T *delta, const T *bias, const T *gain, const T *shift,
                             T *out, int width) {
    float sum = 0, squares = 0;
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        if (delta != nullptr) x[i] = float(x[i]) + float(delta[i]) + float(bias[i]);
        sum += float(x[i]);
    }
    const float mean = over_block(sum, Sum()) / width;
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        squares += (float(x[i]) - mean) * (float(x[i]) - mean);
    }
    const float scale = rsqrtf(over_block(squares, Sum()) / width + 1e-5F);
    for (int i = threadIdx.x; i < width; i += blockDim.x) {
        out[i] = (float(x[i]) - mean) * scale * float(gain[i]) + float(shift[i]);
    }
}

// Appends the token's key and value to the cache, and attends over all of that. One block for each
// head. Its size is a multiple of the head's width, which is at most 64, and is at most 1024.
template <typename T>
__global__ void attend(const T *qkv, const T *bias, T *cache, const int *position, T *out, int width) {
    __shared__ float query[64], weights[kMostPositions], parts[1024];
    const int head_width = width / gridDim.x, first = blockIdx.x * head_width;
    const int now = *position, thread = threadIdx.x;
    const auto key = [&](int at) { return cache + size_t(at) * 2 * width + first; };
    const auto value = [&](int at) { return key(at) + width; };
    if (thread < head_width) {
        const auto input = [&](int i) { return float(qkv[i]) + float(bias[i]); };
        query[thread] = input(first + thread) * rsqrtf(head_width);
        key(now)[thread] = input(width + first + thread);
        value(now)[thread] = input(2 * width + first + thread);
    }
    __syncthreads();

    float highest = -INFINITY, total = 0;
    for (int at = thread; at <= now; at += blockDim.x) {
        float score = 0;
        for (int i = 0; i < head_width; ++i) score += query[i] * float(key(at)[i]);
        weights[at] = score;
        highest = fmaxf(highest, score);
    }
    highest = over_block(highest, Max());
    for (int at = thread; at <= now; at += blockDim.x) total += weights[at] = expf(weights[at] - highest);
    total = over_block(total, Sum());

    const int groups = blockDim.x / head_width;
    float sum = 0;
    for (int at = thread / head_width; at <= now; at += groups) {
        sum += weights[at] * float(value(at)[thread % head_width]);
    }
    parts[thread] = sum;
    __syncthreads();
    if (thread >= head_width) return;
    for (int group = 1; group < groups; ++group) sum += parts[group * head_width + thread];
    out[first + thread] = sum / total;
}

// Adds the bias to x, and applies GELU.
template <typename T> __global__ void add_and_gelu(T *x, const T *bias, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    const float v = float(x[i]) + float(bias[i]);
    x[i] = 0.5F * v * (1 + tanhf(0.7978845608F * (v + 0.044715F * v * v * v)));
}

// Moves to the next position. If that is past the prompt, its token is the first likeliest. One block.
template <typename T>
__global__ void advance(const T *logits, int vocabulary, int prompt_length, int *tokens, int *position) {
    float best = -INFINITY;
    int token = 0;
    for (int i = threadIdx.x; i < vocabulary; i += blockDim.x) {
        if (float(logits[i]) > best) best = logits[i], token = i;
    }
    const bool wins = best == over_block(best, Max());
    token = int(-over_block(wins ? -float(token) : -INFINITY, Max()));
    if (threadIdx.x == 0 && ++*position >= prompt_length) tokens[*position] = token;
}

#define INSTANTIATE(T)                                                                           \
    template __global__ void embed(const T *, const T *, const int *, const int *, T *, int);    \
    template __global__ void add_and_norm(T *, const T *, const T *, const T *, const T *, T *,  \
                                          int);                                                  \
    template __global__ void attend(const T *, const T *, T *, const int *, T *, int);           \
    template __global__ void add_and_gelu(T *, const T *, int);                                  \
    template __global__ void advance(const T *, int, int, int *, int *);

INSTANTIATE(float)
INSTANTIATE(__half)
