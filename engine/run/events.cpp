// Tells the executor and the journal of the points at which a schedule has a choice.
#include "engine/determinism/journal.hpp"
#include "engine/run/core.hpp"
#include "engine/run/interpreter.hpp"

namespace rwflow::detail {

void Core::note_push(Operation& operation) {
    shards_.first().records.extras(operation);  // So that it passes through `screen`, and others pay nothing for this.
    const Frame* pusher = Frame::find(*this);
    journal_->note_push(operation, pusher != nullptr ? &pusher->operation : nullptr);
}

void Core::note_start(const Operation& operation) noexcept {
    if (const auto event = journal_->start(operation)) {
        executor_->note_event(*event);
        journal_->record(*event);
    }
}

void Core::after_push() noexcept {
    if (Interpreter::current != nullptr) {
        Interpreter::current->unlock();
    }
    const ScheduleEvent event = journal_ != nullptr ? journal_->after_push() : ScheduleEvent{};
    executor_->after_call(Executor::Call::push, event);
    if (journal_ != nullptr) {
        journal_->record(event);
    }
}

void Core::after_wait(const Variable* variable) {
    const Frame* frame = Frame::find(*this);
    const ScheduleEvent event = journal_->after_wait(frame != nullptr ? &frame->operation : nullptr,
                                                     variable != nullptr ? "wait for " + variable->label() : "wait");
    if (frame == nullptr) {
        executor_->after_call(Executor::Call::wait, event);
    } else {
        executor_->after_wait_in_body(event);
    }
    journal_->record(event);
}

void Core::count_completions(int change) const noexcept {
    if (journal_ != nullptr) [[unlikely]] {
        journal_->unsettled_completions += change;
    }
}

void Core::end_journal() {
    if (const std::string failure = journal_ != nullptr ? journal_->end() : ""; !failure.empty()) {
        log.write(LogLevel::error, "the file of RWFLOW_RECORD is incomplete: " + failure);
    }
}

}  // namespace rwflow::detail
