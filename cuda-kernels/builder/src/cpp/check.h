// What the checks need. This follows the user's source, so it avoids names that a macro might have.
#include <cstddef>

template <class, class> struct cuda_kernels_same {
    static constexpr bool value = false;
};
template <class CudaKernelsType> struct cuda_kernels_same<CudaKernelsType, CudaKernelsType> {
    static constexpr bool value = true;
};

template <class CudaKernelsResult, class... CudaKernelsParams>
auto cuda_kernels_without_noexcept(CudaKernelsResult (*)(CudaKernelsParams...))
    -> CudaKernelsResult (*)(CudaKernelsParams...);
