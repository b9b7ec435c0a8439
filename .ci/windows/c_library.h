#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct _iobuf FILE;

float fabsf(float), sqrtf(float);
double fabs(double), sqrt(double);
void *memcpy(void *, const void *, size_t);

#ifdef __cplusplus
namespace std {
using ::memcpy;
template <class T> T &&move(T &);
}
#endif
