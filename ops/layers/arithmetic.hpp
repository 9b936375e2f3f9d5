// The arithmetic of the layers, as jobs that do one element or one sample for each index. A CUDA kernel calls a job
// for all its indexes, and so does the CPU for the losses.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include <rwflow/detail/host_device.hpp>
#include "ops/product.hpp"

namespace rwflow::ops {

/// Takes a dense matrix through an epilogue into `c`, which may be `sums`.
template <class T>
struct FinishJob {
    std::size_t count;  // Of elements.
    std::size_t columns;
    const T* sums;  // On a GPU, null stands for zeros.
    T* c;
    Epilogue<T> epilogue;

    RWFLOW_HOST_DEVICE void operator()(std::size_t at) const {
        const Epilogue<T>& e = epilogue;
        T value = sums != nullptr ? sums[at] : 0;
        if (e.bias != nullptr) {
            value += e.bias[at % columns];
        }
        if ((e.relu && value < 0) || (e.gate != nullptr && !(e.gate[at] > 0))) {
            value = 0;
        }
        if (e.velocity != nullptr) {
            value = std::fma(e.momentum, e.velocity[at], value);
            e.velocity[at] = value = std::abs(value) < negligible<T> ? 0 : value;
            value = std::fma(-e.learning_rate, value, c[at]);
        }
        c[at] = value;
    }
};

template <class T, class Target>
struct LossArrays {
    std::size_t count;  // Of samples.
    std::size_t columns;
    const T* prediction;
    const Target* target;
    T* values;
    T* gradient;
};

template <class T>
struct SoftmaxJob : LossArrays<T, std::int32_t> {
    RWFLOW_HOST_DEVICE bool has_class(std::size_t sample) const {
        return static_cast<std::size_t>(this->target[sample]) < this->columns;  // A negative label wraps round.
    }

    RWFLOW_HOST_DEVICE void operator()(std::size_t sample) const {
        const std::size_t classes = this->columns;
        const T* scores = this->prediction + sample * classes;
        T* out = this->gradient + sample * classes;
        if (!has_class(sample)) {
            this->values[sample] = std::numeric_limits<T>::quiet_NaN();
            for (std::size_t j = 0; j < classes; ++j) {
                out[j] = std::numeric_limits<T>::quiet_NaN();
            }
            return;
        }
        T top = scores[0];
        for (std::size_t j = 1; j < classes; ++j) {
            top = scores[j] > top ? scores[j] : top;
        }
        double total = 0;
        for (std::size_t j = 0; j < classes; ++j) {
            const T weight = std::exp(scores[j] - top);
            out[j] = weight < negligible<T> ? 0 : weight;
            total += weight;
        }
        const std::int32_t label = this->target[sample];
        this->values[sample] = std::log(static_cast<T>(total)) + (top - scores[label]);
        out[label] = static_cast<T>(out[label] - total);
        const auto scale = static_cast<T>(1 / (total * static_cast<double>(this->count)));
        for (std::size_t j = 0; j < classes; ++j) {
            out[j] *= scale;
        }
    }
};

template <class T>
struct EuclideanJob : LossArrays<T, T> {
    RWFLOW_HOST_DEVICE void operator()(std::size_t sample) const {
        const T scale = 1 / static_cast<T>(this->count);
        double squares = 0;
        for (std::size_t at = sample * this->columns; at < (sample + 1) * this->columns; ++at) {
            const T difference = this->prediction[at] - this->target[at];
            squares += difference * difference;
            this->gradient[at] = difference * scale;
        }
        this->values[sample] = static_cast<T>(squares / 2);
    }
};

}  // namespace rwflow::ops
