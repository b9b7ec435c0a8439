#pragma once
#include <cuda_fp16.h>

namespace geometry {

enum class Axis : signed char { Backward = -1, X, Y };

/// Has padding after `visible`, after `axis` and at its end.
struct Body {
    bool visible;
    double mass;
    Axis axis;
    float4 position;
    __half weights[3];
    const Body *next;
    short type;
};

}  // namespace geometry

// Defined in two.cu, and launched from one.cu.
__global__ void defined_elsewhere(int *out);
int helper_elsewhere();
