/// Sets a condition to `*value`.
extern "C" __global__ void choose(cudaGraphConditionalHandle condition, const int *value) {
    cudaGraphSetConditional(condition, *value);
}

/// Counts a round, and asks for another until the count is a multiple of `rounds`.
extern "C" __global__ void repeat(cudaGraphConditionalHandle again, unsigned *count, unsigned rounds) {
    cudaGraphSetConditional(again, ++*count % rounds != 0);
}
