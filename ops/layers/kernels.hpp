// What the layers' operations call: each function does its work on the device of `context`.
#pragma once

#include <rwflow/context.hpp>
#include <rwflow/view.hpp>

#include "ops/layers/arithmetic.hpp"

namespace rwflow::ops {

template <class T, class In>
FinishJob<T> each_element(const View<In>& in, const View<T>& out, const Epilogue<T>& epilogue) {
    return {in.size(), in.size(), in.data(), out.data(), epilogue};
}

/// For `float` and `double`.
template <class T>
struct LayerKernels {
    /// `c` is dense. On a GPU the epilogue has no velocity.
    static void multiply(Context& context, const Product<T>& product, const Epilogue<T>& epilogue);
    static void run(Context& context, const FinishJob<T>& job);
    static void run(Context& context, const SoftmaxJob<T>& job);
    static void run(Context& context, const EuclideanJob<T>& job);
};

}  // namespace rwflow::ops
