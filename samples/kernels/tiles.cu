#include <cuda.h>

// The oldest architectures lack this annotation, and the kernel does nothing on them anyway.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#undef __grid_constant__
#define __grid_constant__
#endif

[[maybe_unused]] constexpr int kTileWidth = 32, kTileHeight = 8;

/// Doubles one tile of a matrix for each block, which has one thread for each element of a tile.
///
/// No thread computes a global address, or checks an edge. The tensor maps do both.
__global__ void double_tiles(const __grid_constant__ CUtensorMap from,
                             const __grid_constant__ CUtensorMap to) {
#if __CUDA_ARCH__ >= 900
    __shared__ alignas(128) float tile[kTileHeight][kTileWidth];
    __shared__ alignas(8) unsigned long long arrived;
    const unsigned tile_at = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&arrived);
    const int column = blockIdx.x * kTileWidth, row = blockIdx.y * kTileHeight;
    const bool leads = threadIdx.x == 0 && threadIdx.y == 0;

    // One thread asks for the tile, and tells the barrier how many bytes to wait for.
    if (leads) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier),
                     "r"(int(sizeof tile))
                     : "memory");
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" ::"r"(tile_at),
                     "l"(&from), "r"(column), "r"(row), "r"(barrier)
                     : "memory");
    }
    __syncthreads();
    for (unsigned done = 0, tries = 0; done == 0; ++tries) {
        if (tries == 1 << 20) __trap();
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(barrier)
                     : "memory");
    }

    tile[threadIdx.y][threadIdx.x] *= 2;

    // The fence shows each thread's write to the copy engine. The block must outlive the store's reads.
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    if (leads) {
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&to),
                     "r"(column), "r"(row), "r"(tile_at)
                     : "memory");
        asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::: "memory");
    }
#endif
}
