// The other side of stand_in.hpp.
#include <utility>

#include "tests/support/cuda/runtime/machine.hpp"

namespace stand_in {
namespace {

Machine& machine() { return *process().machine; }

// NOLINTNEXTLINE(cppcoreguidelines-virtual-class-destructor): it is final.
class Controller final : public detail::Control {
public:
    void reset(const Config& config) override {
        const Lock lock;
        process().machine = std::make_unique<Machine>(config);
        process().initialised = process().forked = false;
        ++process().resets;
    }

    void hold(bool held) override {
        const Lock lock;
        machine().streams.held = held;
    }

    void fail(const Fault& fault) override {
        if (fault.nth == 0 || (fault.sticky && fault.code == 0)) {
            throw std::invalid_argument{"a fault counts calls from 1, and a sticky one needs a code"};
        }
        const Lock lock;
        machine().faults.push_back(fault);
    }

    void clear_faults() override {
        const Lock lock;
        machine().faults.clear();
    }

    void kill_device(int device, int code) override {
        const Lock lock;
        machine().streams.kill(device, code);
    }

    Counts counts() override {
        const Lock lock;
        return machine().counts;
    }

    std::uint64_t calls(const std::string& name) override {
        const Lock lock;
        return machine().calls[name];
    }

    void reset_counts() override {
        const Lock lock;
        machine().counts = {};
        machine().calls.clear();
    }

    std::size_t allocated_bytes(int device) override {
        const Lock lock;
        return machine().memory.allocated_bytes(device);
    }

    std::string take_violations() override {
        const Lock lock;
        std::string text;
        for (const std::string& violation : std::exchange(process().violations, {})) {
            text.append(violation).append("\n");
        }
        return text;
    }

    std::string leaks() override {
        const Lock lock;
        return machine().leaks();
    }

    void host_access(const void* data, std::size_t size_bytes, bool write) override {
        const Lock lock;
        if (size_bytes > 0) {
            machine().check_order(range_of(data, size_bytes), write, machine().streams.known(), "the host");
        }
    }

    void add_twin(const void* kernel, const std::string& name, detail::ErasedTwin twin) override {
        stand_in::add_twin(kernel, name, std::move(twin));
    }

    int enqueue(const char* name, CUstream_st* handle, const std::function<Work(Launch&)>& declare) override {
        return call(name, {.stream = handle}, [&](Machine& machine) {
            Stream& stream = machine.stream(handle);
            require(stream.device == this_thread().device, cudaErrorInvalidResourceHandle);
            Submission submission{machine, stream, name, false};
            submission.name = name;
            submission.issue(declare(submission));
        });
    }

    int library_call(const char* name, int handles, int* current_device) override {
        if (handles < 0) {
            const Lock lock;
            --process().library_handles;
        }
        return call(name, {}, [&](Machine&) {
            process().library_handles += handles > 0 ? 1 : 0;
            *current_device = this_thread().device;
        });
    }
};

constinit Controller controller;

}  // namespace

STAND_IN_EXPORT detail::Control* rwflow_cuda_stand_in() { return &controller; }

// For `rwflow bench`, which includes no header of the tests.
STAND_IN_EXPORT std::uint64_t rwflow_cuda_stand_in_loaded_bytes() {
    return rwflow_cuda_stand_in()->counts().bytes_to_device;
}

}  // namespace stand_in
