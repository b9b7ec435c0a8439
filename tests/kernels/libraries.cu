// As ordinary.cu, with CUB and cooperative groups.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>

namespace cg = cooperative_groups;

extern "C" __global__ void block_scan(const unsigned *in, unsigned *out) {
    __shared__ cub::BlockScan<unsigned, 128>::TempStorage storage;
    const unsigned me = blockIdx.x * 128 + threadIdx.x;
    cub::BlockScan<unsigned, 128>(storage).InclusiveSum(in[me], out[me]);
}

extern "C" __global__ void block_sort(const unsigned *in, unsigned *out) {
    __shared__ cub::BlockRadixSort<unsigned, 128, 1>::TempStorage storage;
    const unsigned me = blockIdx.x * 128 + threadIdx.x;
    unsigned keys[1] = {in[me]};
    cub::BlockRadixSort<unsigned, 128, 1>(storage).Sort(keys);
    out[me] = keys[0];
}

extern "C" __global__ void tile_max(const unsigned *in, unsigned *out) {
    const unsigned me = cg::this_grid().thread_rank();
    out[me] = cg::reduce(cg::tiled_partition<8>(cg::this_thread_block()), in[me], cg::greater<unsigned>());
}
