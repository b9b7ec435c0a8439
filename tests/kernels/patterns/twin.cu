// Built twice, with another AMOUNT each time. Every name here is in both builds.
int launches = 0;
inline int inline_launches = 0;

template <typename T> __global__ void add_amount(T *x) { *x += AMOUNT; }

struct Counter {
    int value;
    __attribute__((noinline)) Counter() : value(AMOUNT) {}
};

template <typename T> __attribute__((noinline)) int launch(T *x, cudaStream_t s) {
    static Counter counter;
    add_amount<<<1, 1, 0, s>>>(x);
    return ++counter.value;
}

/// Returns AMOUNT, and 111 for each call so far.
extern "C" int add(int *x, cudaStream_t s) { return launch(x, s) + 10 * ++launches + 100 * ++inline_launches; }
