/// The host binds it.
__device__ int *link_target;

/// Adds to the element that the link points at.
extern "C" __global__ void add_through_link(int amount) { *link_target += amount; }
