#include "engine/determinism/picker.hpp"
#include "engine/run/work_queue.hpp"

namespace rwflow::detail {
namespace {

class SerialPicker final : public Picker {
public:
    explicit SerialPicker(std::size_t expected_backlog) { ready_.reserve(expected_backlog); }

    void add(Operation& ready) override { ready_.push(ready, 0); }
    [[nodiscard]] bool empty() const noexcept override { return ready_.empty(); }
    Operation& take() noexcept override { return ready_.take(); }
    Operation* take_dependency(const Operation& step) noexcept override { return ready_.take_dependency(step); }
    bool lets_host_go_on(Executor::Call call, const std::string& /*event*/) noexcept override {
        return call == Executor::Call::wait || empty();
    }

private:
    RankedOperations ready_;  // All at one priority, and so in push order.
};

}  // namespace

std::unique_ptr<Picker> make_serial_picker(std::size_t expected_backlog) {
    return std::make_unique<SerialPicker>(expected_backlog);
}

}  // namespace rwflow::detail
