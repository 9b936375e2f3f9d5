#include "engine/determinism/journal_probe.hpp"

namespace rwflow::detail {

void JournalProbe::will_push(Operation& operation, const Operation* /*pusher*/, Records& records) {
    if (journal_ != nullptr) {
        records.extras(operation);  // So that the operation is screened, and those of other engines pay nothing.
        const Frame* pusher = Frame::find(core_);  // Also under the frames of another engine.
        journal_->note_push(operation,
                            pusher != nullptr && pusher->operation.kind == Kind::body ? &pusher->operation : nullptr);
    }
}

void JournalProbe::name_push(ScheduleEvent& event) noexcept {
    if (journal_ != nullptr) {
        event = journal_->after_push();
    }
}

void JournalProbe::returned_from_push(const ScheduleEvent& event) noexcept {
    if (journal_ != nullptr) {
        journal_->record(event);
    }
}

void JournalProbe::waited(const Variable* variable) {
    if (journal_ == nullptr) {
        return;
    }
    const Frame* frame = Frame::find(core_);
    const ScheduleEvent event = journal_->after_wait(frame != nullptr ? &frame->operation : nullptr,
                                                     variable != nullptr ? "wait for " + variable->label() : "wait");
    if (frame == nullptr) {
        core_.executor().after_call(Executor::Call::wait, event);
    } else {
        core_.executor().after_wait_in_body(event);
    }
    journal_->record(event);
}

void JournalProbe::will_screen(const Operation& operation) noexcept {
    if (const auto event = journal_ != nullptr ? journal_->start(operation) : std::nullopt) {
        core_.executor().note_event(*event);
        journal_->record(*event);
    }
}

void JournalProbe::count_completions(int change) noexcept {
    if (journal_ != nullptr) {
        journal_->unsettled_completions += change;
    }
}

}  // namespace rwflow::detail
