// Moves values between Rust and a host function. They are copied as bytes, because Rust may have
// aligned them less strictly than C++ does.
#include <cstring>

template <class T> struct cuda_kernels_argument {
    alignas(T) char bytes[sizeof(T)];
    explicit cuda_kernels_argument(const void *from) { std::memcpy(bytes, from, sizeof(T)); }
    T &get() { return *static_cast<T *>(static_cast<void *>(bytes)); }
};

// Rust passes a pointer for a reference.
template <class T> struct cuda_kernels_argument<T &> {
    T *pointer;
    explicit cuda_kernels_argument(const void *from) { std::memcpy(&pointer, from, sizeof pointer); }
    T &get() { return *pointer; }
};

template <class T> static void cuda_kernels_store(void *to, const T &value) {
    std::memcpy(to, static_cast<const void *>(&value), sizeof(T));
}
