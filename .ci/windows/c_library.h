#pragma once
#include <stddef.h>
#include <stdint.h>

typedef struct _iobuf FILE;
