// The matrix product on the CPU.
#pragma once

#include <rwflow/context.hpp>

#include "ops/product.hpp"

namespace rwflow::ops::cpu {

/// Idle workers take part. The bits of the result do not depend on who does.
void multiply(Context& context, const Product<float>& product, const Epilogue<float>& epilogue = {});
void multiply(Context& context, const Product<double>& product, const Epilogue<double>& epilogue = {});

/// Takes `sums`, a dense matrix of that many rows and columns, through `epilogue` into `c`, which may be `sums`.
void finish(Context& context, const float* sums, std::size_t rows, std::size_t columns, float* c,
            const Epilogue<float>& epilogue);
void finish(Context& context, const double* sums, std::size_t rows, std::size_t columns, double* c,
            const Epilogue<double>& epilogue);

}  // namespace rwflow::ops::cpu
