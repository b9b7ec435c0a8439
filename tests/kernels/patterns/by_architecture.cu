// What each pass of nvcc sees here is different. It is built for compute_75 and newer ones.
__device__ int tickets;

// The oldest architecture has no use for the variable.
extern "C" __global__ void take_ticket(int *out) {
#if __CUDA_ARCH__ >= 800
    *out = ++tickets;
#else
    *out = 0;
#endif
}

#if __CUDA_ARCH__ >= 800
namespace newer {
__global__ void one(int *out) { *out = 1; }
static __global__ void two(int *out) { *out = 2; }
}  // namespace newer
#else
__global__ void older(int *out) { *out = -1; }
#endif

extern "C" int host_code_is_kept() { return 5; }
