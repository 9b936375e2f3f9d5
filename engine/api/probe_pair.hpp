// Two probes as one, for an engine that is, say, both traced and recorded.
#pragma once

#include <memory>

#include "engine/run/probe.hpp"

namespace rwflow::detail {

/// Tells the first probe, then the second. At most one of them may hand out a `BodyId` or a `DeviceSpan`.
class ProbePair final : public Probe {
public:
    ProbePair(std::unique_ptr<Probe> first, std::unique_ptr<Probe> second) noexcept
        : first_{std::move(first)}, second_{std::move(second)} {}

    void placed(const Variable& variable) noexcept override {
        first_->placed(variable);
        second_->placed(variable);
    }
    void displaced(const Variable& variable) noexcept override {
        first_->displaced(variable);
        second_->displaced(variable);
    }
    void sized(const Variable& buffer, std::uint64_t size_bytes, bool on_file) noexcept override {
        first_->sized(buffer, size_bytes, on_file);
        second_->sized(buffer, size_bytes, on_file);
    }
    void dropped(const Variable& buffer) noexcept override {
        first_->dropped(buffer);
        second_->dropped(buffer);
    }
    void made(const Variable& variable) noexcept override {
        first_->made(variable);
        second_->made(variable);
    }
    void made(const ResourceState& resource) noexcept override {
        first_->made(resource);
        second_->made(resource);
    }
    void will_push(Operation& operation, const Operation* pusher, Records& records) override {
        first_->will_push(operation, pusher, records);
        second_->will_push(operation, pusher, records);
    }
    bool pushed(const Operation& operation, const Operation* pusher) noexcept override {
        const bool behind = first_->pushed(operation, pusher);
        return second_->pushed(operation, pusher) || behind;
    }
    void catch_up() noexcept override {
        first_->catch_up();
        second_->catch_up();
    }
    void name_push(ScheduleEvent& event) noexcept override {
        first_->name_push(event);
        second_->name_push(event);
    }
    void returned_from_push(const ScheduleEvent& event) noexcept override {
        first_->returned_from_push(event);
        second_->returned_from_push(event);
    }
    void waited(const Variable* variable) override {
        first_->waited(variable);
        second_->waited(variable);
    }
    void held(Runner& runner, std::uint64_t seq, trace::Hold reason, std::uint64_t resource) noexcept override {
        first_->held(runner, seq, reason, resource);
        second_->held(runner, seq, reason, resource);
    }
    BodyId started(const Operation& operation, Runner& runner) noexcept override {
        const BodyId id = first_->started(operation, runner);
        return id | second_->started(operation, runner);
    }
    void stopped(BodyId id, const Operation& operation, Runner& runner) noexcept override {
        first_->stopped(id, operation, runner);
        second_->stopped(id, operation, runner);
    }
    void awaits(const Operation& operation, std::uint64_t variable, std::uint64_t step) noexcept override {
        first_->awaits(operation, variable, step);
        second_->awaits(operation, variable, step);
    }
    void resumed(const Operation& operation, std::uint64_t step, Runner& runner) noexcept override {
        first_->resumed(operation, step, runner);
        second_->resumed(operation, step, runner);
    }
    void suspended(const Operation& operation, Runner& runner) noexcept override {
        first_->suspended(operation, runner);
        second_->suspended(operation, runner);
    }
    void will_screen(const Operation& operation) noexcept override {
        first_->will_screen(operation);
        second_->will_screen(operation);
    }
    bool lets_start(Operation& operation, Outcome& outcome) noexcept override {
        return first_->lets_start(operation, outcome) && second_->lets_start(operation, outcome);
    }
    void will_settle(const Operation& operation, std::exception_ptr& error) noexcept override {
        first_->will_settle(operation, error);
        second_->will_settle(operation, error);
    }
    void count_completions(int change) noexcept override {
        first_->count_completions(change);
        second_->count_completions(change);
    }
    void ended(const Operation& operation, Runner* runner) noexcept override {
        first_->ended(operation, runner);
        second_->ended(operation, runner);
    }
    void failed(const Operation& operation, const Outcome& outcome, Runner* runner) noexcept override {
        first_->failed(operation, outcome, runner);
        second_->failed(operation, outcome, runner);
    }
    void begin(trace::Event kind, std::uint64_t subject, Runner* runner) noexcept override {
        first_->begin(kind, subject, runner);
        second_->begin(kind, subject, runner);
    }
    void begin(const trace::Copy& copy) noexcept override {
        first_->begin(copy);
        second_->begin(copy);
    }
    void end(Runner* runner) noexcept override {
        first_->end(runner);
        second_->end(runner);
    }
    DeviceSpan* begin(GpuStream& stream, const Operation& operation) noexcept override {
        DeviceSpan* span = first_->begin(stream, operation);
        return span != nullptr ? span : second_->begin(stream, operation);
    }
    DeviceSpan* begin(GpuStream& stream, const trace::Copy& copy) noexcept override {
        DeviceSpan* span = first_->begin(stream, copy);
        return span != nullptr ? span : second_->begin(stream, copy);
    }
    void end(DeviceSpan* span) noexcept override {
        first_->end(span);
        second_->end(span);
    }
    [[nodiscard]] bool traces() const noexcept override { return first_->traces() || second_->traces(); }
    void pool_changed(const trace::PoolLevel& level) noexcept override {
        first_->pool_changed(level);
        second_->pool_changed(level);
    }

private:
    const std::unique_ptr<Probe> first_;
    const std::unique_ptr<Probe> second_;
};

}  // namespace rwflow::detail
