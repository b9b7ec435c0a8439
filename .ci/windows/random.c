// Rust's standard library seeds its hash maps through this function, which Wine 8 lacks.
#include <stdlib.h>

__declspec(dllexport) int ProcessPrng(unsigned char *bytes, size_t len) {
    for (size_t i = 0; i < len; ++i) bytes[i] = (unsigned char)rand();
    return 1;
}
