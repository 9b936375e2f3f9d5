// The operators' one way into OpenBLAS.
//
//     cpu::blas_multiply(Product<float>{.rows = pixels, .columns = 3, .depth = 3, .a = {rgb, 3}, .b = {mix, 3},
//                                       .c = out, .c_stride = 3});
#pragma once

#include "ops/product.hpp"

namespace rwflow::ops::cpu {

/// Multiplies on the calling thread alone: it sets OpenBLAS to one thread a call. Any number of threads may call
/// it, also inside `parallel_for`, which a `Resource` would not count. Each call takes a `BlasTurn`.
/// @throws std::length_error  if a size or stride does not fit OpenBLAS's integers.
void blas_multiply(const Product<float>& product);
void blas_multiply(const Product<double>& product);

/// The right to be inside OpenBLAS. Making one waits while `blas_limit()` others live.
class BlasTurn {
public:
    BlasTurn();
    BlasTurn(const BlasTurn&) = delete;
    BlasTurn& operator=(const BlasTurn&) = delete;
    ~BlasTurn();
};

/// How many calls the loaded OpenBLAS bears at once: 1 for its serial build. 0: no limit.
/// It holds for the process, as the library's buffers do.
[[nodiscard]] int blas_limit();

/// For tests: replaces that limit, and starts `blas_peak` afresh.
void set_blas_limit(int calls);
/// The most turns that have lived at once.
[[nodiscard]] int blas_peak();

}  // namespace rwflow::ops::cpu
