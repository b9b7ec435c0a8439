/// Sets `x` to `x * weight + 1`. Code for an architecture before Hopper has no early start.
extern "C" __global__ void step(const unsigned *weights, unsigned *x) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
#if __CUDA_ARCH__ >= 900
    // The next kernel may start now. It will wait for this one at its own synchronisation.
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    // No kernel writes the weights, so they can be fetched while the kernel ahead still runs.
    const unsigned weight = weights[i];
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    x[i] = x[i] * weight + 1;
}
