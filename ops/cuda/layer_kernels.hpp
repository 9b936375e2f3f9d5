// The layers' jobs as work for `launch`, which layer_kernels.cu instantiates.
#pragma once

#include "ops/cuda/array_kernels.hpp"
#include "ops/layers/arithmetic.hpp"

namespace rwflow::detail::arrays {

template <class Job>
struct EachIndex {
    Job job;
};

template <class Job>
RWFLOW_HOST_DEVICE std::size_t items(const EachIndex<Job>& work) {
    return work.job.count;
}

template <class Job>
RWFLOW_HOST_DEVICE void run_thread(const EachIndex<Job>& work, GridThread thread) {
    for (std::size_t item = thread.index; item < work.job.count; item += thread.count) {
        work.job(item);
    }
}

}  // namespace rwflow::detail::arrays
