// One block for each element. `extern "C"` keeps the name that the module is searched for.
extern "C" __global__ void sum_self(int *data, int n) {
    const int i = blockIdx.x;
    if (i < n) data[i] += 5;
}
