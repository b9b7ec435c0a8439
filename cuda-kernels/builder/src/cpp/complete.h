// C++ lays out an instance of a class template only when something needs its size, and libclang
// skips the function bodies that would. These ask for the size of a type, if it can have one.
namespace cuda_kernels_complete {

template <class T, class = void> struct sized {};
template <class T> struct sized<T, decltype(void(sizeof(T)))> {};

template <class T> struct type : sized<T> {};
template <class T> struct type<T *> : type<T> {};
template <class T> struct type<T *const> : type<T> {};
template <class T> struct type<T &> : type<T> {};

template <int...> struct sizes;
template <class... Params> sizes<sizeof(type<Params>)...> *params(void (*)(Params...));

}  // namespace cuda_kernels_complete
