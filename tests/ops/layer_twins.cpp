// The twins of ops/cuda/layer_kernels.cu. Each runs the kernel's own code, for one thread after another.
#include "ops/cuda/layer_kernels.hpp"
#include "tests/support/cuda/stand_in.hpp"

namespace {

using rwflow::detail::arrays::EachIndex;
using rwflow::ops::EuclideanJob;
using rwflow::ops::FinishJob;
using rwflow::ops::SoftmaxJob;
using stand_in::Launch;

template <class T>
void declare(Launch& launch, FinishJob<T>& job) {
    const auto read_if_set = [&](const T*& data, std::size_t count) {
        data = data != nullptr ? launch.reads(data, count) : nullptr;
    };
    read_if_set(job.sums, job.count);
    read_if_set(job.epilogue.bias, job.columns);
    read_if_set(job.epilogue.gate, job.count);
    if (job.epilogue.velocity != nullptr) {
        job.epilogue.velocity = launch.writes(job.epilogue.velocity, job.count);
    }
    job.c = launch.writes(job.c, job.count);
}

template <class T, class Target>
void declare(Launch& launch, rwflow::ops::LossArrays<T, Target>& job) {
    const std::size_t elements = job.count * job.columns;
    job.prediction = launch.reads(job.prediction, elements);
    job.target = launch.reads(job.target, std::is_same_v<T, Target> ? elements : job.count);
    job.values = launch.writes(job.values, job.count);
    job.gradient = launch.writes(job.gradient, elements);
}

template <class Job>
stand_in::Twin twin(const std::string& job) {
    return {"array_kernel<rwflow::detail::arrays::EachIndex<rwflow::ops::" + job + " > >",
            [](Launch& launch, EachIndex<Job> work) {
                declare(launch, work.job);
                return [work, threads = std::size_t{launch.grid.x} * launch.block.x] {
                    for (std::size_t thread = threads; thread-- > 0;) {
                        run_thread(work, {thread, threads});
                    }
                };
            }};
}

[[maybe_unused]] const std::array twins{
    twin<FinishJob<float>>("FinishJob<float>"),       twin<FinishJob<double>>("FinishJob<double>"),
    twin<SoftmaxJob<float>>("SoftmaxJob<float>"),     twin<SoftmaxJob<double>>("SoftmaxJob<double>"),
    twin<EuclideanJob<float>>("EuclideanJob<float>"), twin<EuclideanJob<double>>("EuclideanJob<double>")};

}  // namespace
