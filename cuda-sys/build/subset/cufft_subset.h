// The part of cuFFT that cuda-math calls. build/subset.rs says how it is checked.
#include <cuda.h>
#include <driver_types.h>

#define CUFFT_VER_MAJOR (CUDA_VERSION / 1000 - 1)
#define CUFFT_FORWARD (-1)
#define CUFFT_INVERSE 1

typedef int cufftHandle;

typedef enum cufftResult_t {
    CUFFT_SUCCESS,
    CUFFT_INVALID_PLAN,
    CUFFT_ALLOC_FAILED,
    CUFFT_INVALID_TYPE,
    CUFFT_INVALID_VALUE,
    CUFFT_INTERNAL_ERROR,
    CUFFT_EXEC_FAILED,
    CUFFT_SETUP_FAILED,
    CUFFT_INVALID_SIZE,
    CUFFT_UNALIGNED_DATA,
    CUFFT_INVALID_DEVICE = 11,
    CUFFT_NO_WORKSPACE = 13,
    CUFFT_NOT_IMPLEMENTED,
    CUFFT_NOT_SUPPORTED = 16,
#if CUDA_VERSION >= 13000
    CUFFT_MISSING_DEPENDENCY,
    CUFFT_NVRTC_FAILURE,
    CUFFT_NVJITLINK_FAILURE,
#endif
} cufftResult;

typedef enum cufftType_t {
    CUFFT_C2C = 41,
    CUFFT_R2C = 42,
    CUFFT_C2R = 44,
    CUFFT_Z2Z = 105,
    CUFFT_D2Z = 106,
    CUFFT_Z2D = 108,
} cufftType;

cufftResult cufftCreate(cufftHandle *out);
cufftResult cufftDestroy(cufftHandle plan);
cufftResult cufftSetAutoAllocation(cufftHandle plan, int allowed);
cufftResult cufftSetWorkArea(cufftHandle plan, void *start);
cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream);
cufftResult cufftMakePlanMany64(
    cufftHandle plan, int rank, long long *shape,
    long long *in_shape, long long in_step, long long in_stride,
    long long *out_shape, long long out_step, long long out_stride,
    cufftType kind, long long count, size_t *work_bytes);

cufftResult cufftExecC2C(cufftHandle plan, float2 *from, float2 *to, int sign);
cufftResult cufftExecR2C(cufftHandle plan, float *from, float2 *to);
cufftResult cufftExecC2R(cufftHandle plan, float2 *from, float *to);
cufftResult cufftExecZ2Z(cufftHandle plan, double2 *from, double2 *to, int sign);
cufftResult cufftExecD2Z(cufftHandle plan, double *from, double2 *to);
cufftResult cufftExecZ2D(cufftHandle plan, double2 *from, double *to);
