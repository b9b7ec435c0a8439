// The part of cuBLAS that cuda-math calls. build/subset.rs says how it is checked.
#pragma once
#include <cuda.h>
#include <driver_types.h>
#include <library_types.h>

#define CUBLAS_VER_MAJOR (CUDA_VERSION / 1000)

typedef struct cublasContext *cublasHandle_t;

typedef enum {
    CUBLAS_STATUS_SUCCESS = 0,
    CUBLAS_STATUS_NOT_INITIALIZED = 1,
    CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7,
    CUBLAS_STATUS_ARCH_MISMATCH = 8,
    CUBLAS_STATUS_MAPPING_ERROR = 11,
    CUBLAS_STATUS_EXECUTION_FAILED = 13,
    CUBLAS_STATUS_INTERNAL_ERROR = 14,
    CUBLAS_STATUS_NOT_SUPPORTED = 15,
} cublasStatus_t;

typedef enum {
    CUBLAS_COMPUTE_16F = 64,
    CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_64F = 70,
    CUBLAS_COMPUTE_32F_FAST_16F = 74,
    CUBLAS_COMPUTE_32F_FAST_16BF = 75,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
} cublasComputeType_t;

typedef enum { CUBLAS_OP_N, CUBLAS_OP_T } cublasOperation_t;
typedef enum { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE } cublasPointerMode_t;
typedef enum { CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16 } cublasMath_t;
typedef enum { CUBLAS_GEMM_DEFAULT = -1 } cublasGemmAlgo_t;

cublasStatus_t cublasCreate_v2(cublasHandle_t *out);
cublasStatus_t cublasDestroy_v2(cublasHandle_t h);
cublasStatus_t cublasSetStream_v2(cublasHandle_t h, cudaStream_t stream);
cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t h, void *start, size_t bytes);
cublasStatus_t cublasSetPointerMode_v2(cublasHandle_t h, cublasPointerMode_t mode);
cublasStatus_t cublasSetMathMode(cublasHandle_t h, cublasMath_t mode);

cublasStatus_t cublasGemmEx(
    cublasHandle_t h, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k,
    const void *alpha, const void *a, cudaDataType a_type, int a_ld,
    const void *b, cudaDataType b_type, int b_ld,
    const void *beta, void *c, cudaDataType c_type, int c_ld,
    cublasComputeType_t compute, cublasGemmAlgo_t algorithm);
cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t h, cublasOperation_t a_op, cublasOperation_t b_op, int m, int n, int k,
    const void *alpha, const void *a, cudaDataType a_type, int a_ld, long long a_stride,
    const void *b, cudaDataType b_type, int b_ld, long long b_stride,
    const void *beta, void *c, cudaDataType c_type, int c_ld, long long c_stride,
    int count, cublasComputeType_t compute, cublasGemmAlgo_t algorithm);

cublasStatus_t cublasAxpyEx_64(
    cublasHandle_t h, int64_t n, const void *alpha, cudaDataType alpha_type,
    const void *x, cudaDataType x_type, int64_t x_step,
    void *y, cudaDataType y_type, int64_t y_step, cudaDataType compute);
cublasStatus_t cublasScalEx_64(
    cublasHandle_t h, int64_t n, const void *alpha, cudaDataType alpha_type,
    void *x, cudaDataType x_type, int64_t x_step, cudaDataType compute);
cublasStatus_t cublasDotEx_64(
    cublasHandle_t h, int64_t n, const void *x, cudaDataType x_type, int64_t x_step,
    const void *y, cudaDataType y_type, int64_t y_step,
    void *out, cudaDataType out_type, cudaDataType compute);
cublasStatus_t cublasNrm2Ex_64(
    cublasHandle_t h, int64_t n, const void *x, cudaDataType x_type, int64_t x_step,
    void *out, cudaDataType out_type, cudaDataType compute);
cublasStatus_t cublasAsumEx_64(
    cublasHandle_t h, int64_t n, const void *x, cudaDataType x_type, int64_t x_step,
    void *out, cudaDataType out_type, cudaDataType compute);
cublasStatus_t cublasIamaxEx_64(
    cublasHandle_t h, int64_t n, const void *x, cudaDataType x_type, int64_t x_step, int64_t *out);
