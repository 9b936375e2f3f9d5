// What a driver supplies. harness/main.cpp makes a program of it, and factor/main.cpp another.
#pragma once

#include <memory>
#include <string>

#include "tools/bench/harness/workload.hpp"

namespace rwflow::bench {

/// A runtime that is ready to run one workload. Making and destroying it are not timed.
class Runtime {
public:
    Runtime() = default;
    Runtime(const Runtime&) = delete;
    Runtime& operator=(const Runtime&) = delete;
    virtual ~Runtime() = default;

    /// Is called off the clock before the first pass, and whenever the steps have changed.
    virtual void prepare() {}
    /// Hands over every step, and returns when all have run. It is called several times.
    virtual void run() = 0;
};

/// `workload` outlives the result.
std::unique_ptr<Runtime> start_runtime(Workload& workload, int workers);

/// Such as "StarPU 1.3.10".
std::string runtime_version();

}  // namespace rwflow::bench
