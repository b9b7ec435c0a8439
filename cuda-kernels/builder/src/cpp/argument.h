// Moves values between Rust and a host function. They are copied as bytes, because Rust may have
// aligned them less strictly than C++ does. This may follow the user's source, and its macros.
#include <cstring>

template <class CudaKernelsType> struct cuda_kernels_argument {
    alignas(CudaKernelsType) char bytes[sizeof(CudaKernelsType)];
    explicit cuda_kernels_argument(const void *from) { std::memcpy(bytes, from, sizeof(CudaKernelsType)); }
    CudaKernelsType &get() { return *static_cast<CudaKernelsType *>(static_cast<void *>(bytes)); }
};

// Rust passes a pointer for a reference.
template <class CudaKernelsType> struct cuda_kernels_argument<CudaKernelsType &> {
    CudaKernelsType *pointer;
    explicit cuda_kernels_argument(const void *from) { std::memcpy(&pointer, from, sizeof pointer); }
    CudaKernelsType &get() { return *pointer; }
};

template <class CudaKernelsType> static void cuda_kernels_store(void *to, const CudaKernelsType &value) {
    std::memcpy(to, static_cast<const void *>(&value), sizeof(CudaKernelsType));
}
