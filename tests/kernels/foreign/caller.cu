// Needs relocatable device code, since the function is in callee.cu.
extern __device__ int tripled(int value);

__global__ void triple(int *data) { *data = tripled(*data); }
