// The probe that tells the journal and the executor of the points at which a schedule has a choice.
#pragma once

#include "engine/determinism/journal.hpp"

namespace rwflow::detail {

class JournalProbe final : public Probe {
public:
    JournalProbe(Core& core, Journal& journal) noexcept : core_{core}, journal_{&journal} {}

    /// In a forked child. The events are the parent's, so the probe does nothing from now on.
    void detach() noexcept { journal_ = nullptr; }

    void will_push(Operation& operation, const Operation* pusher, Records& records) override;
    void name_push(ScheduleEvent& event) noexcept override;
    void returned_from_push(const ScheduleEvent& event) noexcept override;
    void waited(const Variable* variable) override;
    void will_screen(const Operation& operation) noexcept override;
    void count_completions(int change) noexcept override;

private:
    Core& core_;
    Journal* journal_;
};

}  // namespace rwflow::detail
