#include <cooperative_groups.h>

/// Subtracts the least of `n` values from each. `*least` must start at or above all of them.
///
/// Without a cooperative launch this would take two kernels.
__global__ void subtract_least(int *values, unsigned n, int *least) {
    const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    int own = *static_cast<volatile int *>(least);
    for (size_t i = grid.thread_rank(); i < n; i += grid.size()) own = min(own, values[i]);
    atomicMin(least, own);
    grid.sync();
    for (size_t i = grid.thread_rank(); i < n; i += grid.size()) values[i] -= *static_cast<volatile int *>(least);
}
