/// The shape of `c = a * b`, where `a` is `rows` by `inner` and `b` is `inner` by `columns`.
struct Sizes {
    unsigned rows, inner, columns;
};

/// Multiplies row-major matrices. Each block of `Tile` by `Tile` threads makes one tile of `c`.
template <typename T, unsigned Tile> __global__ void matmul(const T *a, const T *b, T *c, Sizes sizes) {
    __shared__ T of_a[Tile][Tile], of_b[Tile][Tile];
    const unsigned x = threadIdx.x, y = threadIdx.y;
    const size_t row = blockIdx.y * Tile + y, column = blockIdx.x * Tile + x;
    T sum = 0;
    for (size_t k = 0; k < sizes.inner; k += Tile) {
        of_a[y][x] = row < sizes.rows && k + x < sizes.inner ? a[row * sizes.inner + k + x] : 0;
        of_b[y][x] = column < sizes.columns && k + y < sizes.inner ? b[(k + y) * sizes.columns + column] : 0;
        __syncthreads();
        for (unsigned i = 0; i < Tile; ++i) sum += of_a[y][i] * of_b[i][x];
        __syncthreads();
    }
    if (row < sizes.rows && column < sizes.columns) c[row * sizes.columns + column] = sum;
}
