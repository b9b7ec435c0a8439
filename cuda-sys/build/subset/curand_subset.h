// The part of cuRAND that cuda-math calls. build/subset.rs says how it is checked.
#include <driver_types.h>

#define CURAND_VER_MAJOR 10

typedef struct curandGenerator_st *curandGenerator_t;

typedef enum curandStatus {
    CURAND_STATUS_SUCCESS = 0,
    CURAND_STATUS_VERSION_MISMATCH = 100,
    CURAND_STATUS_NOT_INITIALIZED,
    CURAND_STATUS_ALLOCATION_FAILED,
    CURAND_STATUS_TYPE_ERROR,
    CURAND_STATUS_OUT_OF_RANGE,
    CURAND_STATUS_LENGTH_NOT_MULTIPLE,
    CURAND_STATUS_LAUNCH_FAILURE = 201,
    CURAND_STATUS_PREEXISTING_FAILURE,
    CURAND_STATUS_INITIALIZATION_FAILED,
    CURAND_STATUS_ARCH_MISMATCH,
    CURAND_STATUS_INTERNAL_ERROR = 999,
} curandStatus_t;

typedef enum curandRngType { CURAND_RNG_PSEUDO_DEFAULT = 100 } curandRngType_t;

curandStatus_t curandCreateGenerator(curandGenerator_t *out, curandRngType_t kind);
curandStatus_t curandDestroyGenerator(curandGenerator_t g);
curandStatus_t curandSetStream(curandGenerator_t g, cudaStream_t stream);
curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t g, unsigned long long seed);
curandStatus_t curandGenerateSeeds(curandGenerator_t g);

curandStatus_t curandGenerateUniform(curandGenerator_t g, float *out, size_t n);
curandStatus_t curandGenerateUniformDouble(curandGenerator_t g, double *out, size_t n);
curandStatus_t curandGenerateNormal(curandGenerator_t g, float *out, size_t n, float mu, float sigma);
curandStatus_t curandGenerateNormalDouble(
    curandGenerator_t g, double *out, size_t n, double mu, double sigma);
curandStatus_t curandGenerateLogNormal(
    curandGenerator_t g, float *out, size_t n, float mu, float sigma);
curandStatus_t curandGenerateLogNormalDouble(
    curandGenerator_t g, double *out, size_t n, double mu, double sigma);
