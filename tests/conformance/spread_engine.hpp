// The engine of the conformance suite. With RWFLOW_TEST_SPREAD=N it deals the operations out over the CPU and two
// GPUs, starting at the Nth; cases that are about the CPU's workers themselves are tagged [cpu].
#pragma once

#include <cstdlib>

#include "tests/support/executors.hpp"

namespace rwflow::test {

class Engine : public rwflow::Engine {
public:
    explicit Engine(const Options& options = {}) : rwflow::Engine{options} {
        if (const char* start = std::getenv("RWFLOW_TEST_SPREAD")) {
            turn_ = std::stoul(start);
            const Device first = device("cuda:0"), second = find_gpus().gpus.size() > 1 ? device("cuda:1") : first;
            devices_ = {first, first, second, Device{}, second, first, Device{}};
        }
    }
    // Operations that are still pending may push.
    ~Engine() { shutdown(std::chrono::duration<double>::max()); }

    template <class Body>
    void push(Body&& body, detail::AccessList accesses = {}, detail::Caller caller = detail::here()) {
        devices_.empty() ? rwflow::Engine::push(std::forward<Body>(body), accesses, caller)
                         : push(std::forward<Body>(body), accesses, PushOptions{}, caller);
    }
    template <class Body>
    void push(Body&& body, detail::AccessList accesses, const PushOptions& options,
              detail::Caller caller = detail::here()) {
        rwflow::Engine::push(std::forward<Body>(body), accesses, placed(options), caller);
    }
    template <class Body>
    void push_async(Body&& body, detail::AccessList accesses = {}, const PushOptions& options = {},
                    detail::Caller caller = detail::here()) {
        rwflow::Engine::push_async(std::forward<Body>(body), accesses, placed(options), caller);
    }
    template <class Body>
    bool try_push(Body&& body, detail::AccessList accesses = {}, const PushOptions& options = {},
                  detail::Caller caller = detail::here()) {
        return rwflow::Engine::try_push(std::forward<Body>(body), accesses, placed(options), caller);
    }

    [[nodiscard]] bool spreads() const noexcept { return !devices_.empty(); }

private:
    PushOptions placed(PushOptions options) {
        if (!devices_.empty() && options.lane != Lane::blocking) {
            options.device = devices_[turn_++ % devices_.size()];
        }
        return options;
    }

    std::vector<Device> devices_;
    std::atomic<std::size_t> turn_{0};
};

}  // namespace rwflow::test
