// The probe that injects faults. It gives every operation `Extras`, so that each is screened before it starts.
#pragma once

#include "engine/extension.hpp"

namespace rwflow::detail {

class FaultProbe final : public Probe {
public:
    explicit FaultProbe(const Faults& faults) noexcept : faults_{faults} {}

    void will_push(Operation& operation, const Operation* pusher, Records& records) override;
    bool lets_start(Operation& operation, Outcome& outcome) noexcept override;
    void will_settle(const Operation& operation, std::exception_ptr& error) noexcept override;

private:
    const Faults& faults_;
    FaultSite outside_site_;  // Guarded by the graph's lock.
};

}  // namespace rwflow::detail
