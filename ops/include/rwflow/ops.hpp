// The operator library (docs/reference/arrays.md). Link it with `pkg-config --libs rwflow-ops`.
//
//     rwflow::ops::Array x = rwflow::ops::normal(storage, {1000, 3}, {.seed = 7});
//     std::cout << mean(x * x).item<float>();
#pragma once

#include <rwflow/ops/array.hpp>
#include <rwflow/ops/image.hpp>
#include <rwflow/ops/index.hpp>
#include <rwflow/ops/kernel.hpp>
#include <rwflow/ops/layers.hpp>
#include <rwflow/ops/loader.hpp>
#include <rwflow/ops/operators.hpp>
#include <rwflow/ops/random.hpp>
#include <rwflow/rwflow.hpp>
