// Kernels for the host features of recent GPUs. The instructions are written out, so that NVRTC
// compiles this file too.
#ifndef __CUDACC_RTC__
#include <cuda.h>
#else
struct alignas(64) CUtensorMap {
    unsigned long long opaque[16];
};
#endif

#if __CUDA_ARCH__ >= 900
#define ON_HOPPER(...) asm volatile(__VA_ARGS__)
#else
#define ON_HOPPER(...) __trap()
#endif

static __device__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

/// Lets the next kernel start, waits for the one ahead and then for `milliseconds`, and sets `*out` to
/// `*in + 1`. It stores the times at which it started and ended.
extern "C" __global__ void relay(const int *in, int *out, unsigned milliseconds, unsigned long long *times) {
    const unsigned long long started = now();
    ON_HOPPER("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
    const int value = *in;
    for (const unsigned long long end = now() + milliseconds * 1000000ULL; now() < end;) {
    }
    *out = value + 1;
    times[0] = started;
    times[1] = now();
}

/// Loads the box at a corner, of up to 4 KiB, and copies it to `out` as it lies in shared memory.
/// One thread.
extern "C" __global__ void load_box(const __grid_constant__ CUtensorMap map, int x, int y, unsigned *out,
                                    unsigned bytes) {
    __shared__ alignas(1024) unsigned box[1024];
    __shared__ alignas(8) unsigned long long arrived;
    [[maybe_unused]] const unsigned to = __cvta_generic_to_shared(box),
                                    barrier = __cvta_generic_to_shared(&arrived);
    ON_HOPPER("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;"
              "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
              "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
              " [%2], [%3, {%4, %5}], [%0];" ::"r"(barrier),
              "r"(bytes), "r"(to), "l"(&map), "r"(x), "r"(y)
              : "memory");
    for (unsigned done = 0, tries = 0; done == 0; ++tries) {
        if (tries == 1 << 20) __trap();
        ON_HOPPER("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                  : "=r"(done)
                  : "r"(barrier)
                  : "memory");
    }
    for (unsigned i = 0; i < bytes / 4; ++i) out[i] = box[i];
}

/// Waits for `milliseconds`, and then fills the box at a corner, of up to 4 KiB. One thread.
extern "C" __global__ void fill_box(const __grid_constant__ CUtensorMap map, int x, int y, unsigned value,
                                    unsigned milliseconds) {
    __shared__ alignas(1024) unsigned box[1024];
    for (unsigned &word : box) word = value;
    for (const unsigned long long end = now() + milliseconds * 1000000ULL; now() < end;) {
    }
    [[maybe_unused]] const unsigned from = __cvta_generic_to_shared(box);
    ON_HOPPER("fence.proxy.async.shared::cta;"
              "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
              "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(&map),
              "r"(x), "r"(y), "r"(from)
              : "memory");
}
