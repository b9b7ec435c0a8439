/// Holds its block's place on a multiprocessor for about `naps` times 0.1 ms.
__global__ void occupy(unsigned naps) {
    for (unsigned nap = 0; nap < naps; ++nap) {
#if __CUDA_ARCH__ >= 700
        __nanosleep(100000);
#endif
    }
}
