#include "tools/commands/stress/player.hpp"

#include <algorithm>
#include <future>
#include <rwflow/rwflow.hpp>

#include "engine/base/settings.hpp"
#include "engine/base/text.hpp"
#include "engine/graph/internals.hpp"
#include "engine/run/core.hpp"
#include "tools/commands/stress/buffers.hpp"
#include "tools/commands/stress/finisher.hpp"

namespace rwflow::stress {
namespace {

constexpr std::size_t most_hopping_steps = 20'000;  // After them, variables find their homes as usual.

struct Planned : std::runtime_error {
    Planned() : std::runtime_error{"the program says so"} {}
};

Cause cause_of(const OpError& error) noexcept {
    try {
        std::rethrow_exception(error.cause());
    } catch (const Planned&) {
        return Cause::thrown;
    } catch (const Abandoned&) {
        return Cause::abandoned;
    } catch (const Cancelled&) {
        return Cause::cancelled;
    } catch (const InjectedFault&) {
        return Cause::injected;
    } catch (const OutOfMemory& refusal) {
        return std::string_view{refusal.what()}.find("injected") != std::string_view::npos ? Cause::out_of_memory
                                                                                           : Cause::other;
    } catch (const Unwritten&) {
        return Cause::unwritten;
    } catch (...) {
        return Cause::other;
    }
}

detail::Caller caller_of(const Step& step) noexcept { return detail::Caller{{"step", static_cast<int>(step.id)}}; }

Options options_for(const Program& program, const Machine& machine) {
    return {.workers = machine.workers,
            .blocking_threads = program.blocking_threads,
            .max_pending_ops = program.max_pending_ops,
            .log = [](LogLevel, std::string_view) {},  // Each of many engines would repeat the same warning.
            .faults = program.faults};
}

// Notes where a push took effect. A skipped operation's closure is destroyed too, and inside its operation.
class Witness {
public:
    explicit Witness(Effect* effect) noexcept : effect_{effect} {}
    Witness(Witness&& other) noexcept : effect_{std::exchange(other.effect_, nullptr)} {}
    Witness& operator=(Witness&&) = delete;
    ~Witness() {
        if (effect_ != nullptr && detail::Frame::current != nullptr) {
            effect_->order = detail::Frame::current->operation.seq;
        }
    }

private:
    Effect* effect_;
};

class Player {
public:
    Player(const Program& program, const Machine& machine, std::atomic<std::size_t>& position, Record& record)
        : program_{program},
          machine_{machine},
          position_{position},
          record_{record},
          engine_{options_for(program, machine)} {
        for (unsigned variable = 0; variable < program.variables + group_count; ++variable) {
            variables_.push_back(engine_.var());
        }
        // Bodies look groups up while the pusher adds more, so the list must never move.
        groups_.resize(1 + group_count + std::ranges::count(program.steps, Action::wait_group, &Step::action));
        for (unsigned group = 1; group <= group_count; ++group) {
            renew_group(group);
        }
        if (program.has_buffers) {
            const auto gpu = machine.gpu.empty() ? std::nullopt : std::optional{engine_.device(machine.gpu)};
            buffers_.emplace(engine_, program, gpu);
        }
    }
    Player(const Player&) = delete;
    Player& operator=(const Player&) = delete;
    ~Player() { engine_.shutdown(std::chrono::duration<double>::max()); }  // Bodies use the other members.

    void play() {
        const std::size_t count = program_.steps.size();
        if (program_.racing) {
            race();
            record_.seen[count] = observe([&] { return engine_.wait_all(), nothing_seen; });
            play_in_turn(0, count);
            return;
        }
        for (unsigned pusher = 0; pusher < program_.pushers; ++pusher) {
            std::async(pusher == 0 ? std::launch::deferred : std::launch::async, [&] {
                play_in_turn(count * pusher / program_.pushers, count * (pusher + 1) / program_.pushers);
            }).get();
        }
        position_.store(count, std::memory_order_relaxed);
        record_.seen[count] = observe([&] { return engine_.wait_all(), nothing_seen; });
    }

private:
    // What a closure keeps of its step.
    struct Place {
        std::uint32_t at;
        std::uint32_t group;  // An index into `groups_`.
    };

    void play_in_turn(std::size_t first, std::size_t last) {
        for (std::size_t at = first; at < last; ++at) {
            position_.store(at, std::memory_order_relaxed);
            const Step& step = program_.steps[at];
            if (step.action == Action::on_ready) [[unlikely]] {
                look_when_ready(at);
            } else if (!step.races()) [[unlikely]] {
                record_.seen[at] = observe([&] { return act(step); });
            } else if (!program_.racing) {
                push(at);
            }
        }
    }

    void race() {
        std::vector<std::future<void>> pushers;
        pushers.reserve(program_.pushers);
        for (unsigned pusher = 0; pusher < program_.pushers; ++pusher) {
            pushers.push_back(std::async(std::launch::async, [this, pusher] {
                for (std::size_t at = pusher; at < program_.steps.size(); at += program_.pushers) {
                    position_.store(at, std::memory_order_relaxed);
                    if (const Step& step = program_.steps[at]; step.action == Action::cancel) {
                        groups_[current_groups_[step.group]].cancel();
                    } else if (step.action == Action::push && !program_.is_spawned(at)) {
                        push(at);
                    }
                }
            }));
        }
        for (std::future<void>& pusher : pushers) {
            pusher.get();
        }
        position_.store(program_.steps.size(), std::memory_order_relaxed);
    }

    template <class Look>
    Observation observe(Look&& look) {
        try {
            return look();
        } catch (const OpError& error) {
            const auto id = static_cast<std::uint32_t>(error.location().line);
            const Cause cause = cause_of(error);
            if (cause == Cause::other && !surprised_.exchange(true, std::memory_order_relaxed)) {
                record_.surprise = detail::describe(error.cause());
            }
            return Blame{id, cause, static_cast<std::uint32_t>(error.others())}.observed(program_.racing);
        }
    }

    Observation observe_error(const std::exception_ptr& error) {
        return observe([&]() -> Observation { std::rethrow_exception(error); });
    }

    void renew_group(unsigned group) {
        current_groups_[group] = ++groups_made_;
        groups_[groups_made_] = engine_.group();
    }

    Observation look_at(Touch touch) noexcept {
        std::uint64_t& bits = values_[touch.variable].bits;
        return saw(fold(touch.mode == AccessMode::read ? bits : bits++, variables_[touch.variable].version()));
    }

    void look_when_ready(std::size_t at) {
        const Touch touch = program_.steps[at].touch_list[0];
        engine_.on_ready(Access{variables_[touch.variable], touch.mode}, [=, this](const std::exception_ptr& error) {
            record_.seen[at] = error != nullptr ? observe_error(error) : look_at(touch);
        });
    }

    Observation act(const Step& step) {
        const Touch touch = step.touch_list[0];
        switch (step.action) {
            case Action::wait:
                if (step.uses_buffers()) {
                    return buffers_->wait(step);
                }
                engine_.wait(Access{variables_[touch.variable], touch.mode});
                return look_at(touch);
            case Action::host_read: {
                const auto guard = buffers_->storage.host_read(buffers_->select(step.source).slice, caller_of(step));
                return saw(buffers_->hash(step, {.source = {guard.data(), guard.size()}}, 0));
            }
            case Action::wait_all:
                engine_.wait_all();
                break;
            case Action::wait_group: {
                const Group& old = groups_[current_groups_[step.group]];
                renew_group(step.group);
                old.wait();
                break;
            }
            case Action::clear_error:
                step.uses_buffers() ? buffers_->storage.clear_error(buffers_->select(step.target).slice)
                                    : engine_.clear_error(variables_[touch.variable]);
                break;
            case Action::clear_every_error:
                std::ranges::for_each(variables_, [&](const Var& variable) { engine_.clear_error(variable); });
                if (buffers_) {
                    buffers_->clear_errors();
                }
                break;
            case Action::renew_buffer:
                buffers_->renew(step.target.buffer);
                break;
            case Action::rewrap:
                buffers_->rewrap(step.target.buffer);
                break;
            case Action::push:
            case Action::cancel:
            case Action::on_ready:
                break;
        }
        return nothing_seen;
    }

    [[nodiscard]] bool hops(std::size_t at) const noexcept {
        return program_.variables % 2 == 0 && at % 3 == 0 && at < most_hopping_steps;
    }

    // Threads seldom collide enough to split the graph. So here one changes its shard, and takes the variables along.
    void hop(std::size_t shard, std::span<const Access> accesses) {
        detail::Internals::core(engine_)->shards().assign(shard);
        for (const Access& access : accesses) {
            detail::Internals::variable(access)->visits.store({}, std::memory_order_relaxed);
        }
    }

    // NOLINTBEGIN(misc-no-recursion): bodies push, but later.
    void push(std::size_t at) {
        const Step& step = program_.steps[at];
        std::array<Access, std::tuple_size_v<decltype(step.touch_list)> + 1> accesses;
        std::size_t count = 0;
        for (const Touch touch : step.touches()) {
            accesses[count++] = {variables_[touch.variable], touch.mode};
        }
        if (hops(at)) {
            hop(fold(step.id, at) % 4, std::span{accesses}.first(count));
        }
        const Place place{static_cast<std::uint32_t>(at), current_groups_[step.group]};
        if (step.traits == 0 && step.priority == 0 && step.group == 0 && !step.uses_buffers() && !program_.racing) {
            engine_.push([this, place] { work(place, program_.steps[place.at].id, {}, nullptr); },
                         std::span{accesses}.first(count), caller_of(step));
            return;
        }
        if (step.has(names_twice)) {  // Two different accesses count as `write` (rule 3).
            const auto [variable, mode] = step.touch_list[0];
            accesses[0] = {variables_[variable], mode == AccessMode::write ? AccessMode::overwrite : mode};
            accesses[count++] = {variables_[variable], mode == AccessMode::write ? AccessMode::read : mode};
        }
        push_with_options(place, std::span{accesses}.first(count));
    }

    void push_with_options(Place place, std::span<const Access> accesses) {
        const Step& step = program_.steps[place.at];
        const PushOptions options{
            .priority = step.priority,
            .group = step.member_of() != 0 ? groups_[place.group] : Group{},
            .resources = {step.has(one_at_a_time) ? single_ : Resource{}, step.has(two_at_a_time) ? pair_ : Resource{}},
            .lane = step.has(blocking) ? Lane::blocking : Lane::compute,
            .always = step.has(always),
            .device = step.uses_buffers() ? buffers_->device_of(step) : Device{}};
        Effect* effect = program_.racing ? &record_.effects[place.at] : nullptr;
        if (effect != nullptr) {
            effect->after_cancel = options.group.cancelled();
        }
        if (step.has(async)) {
            push_body<true>(step, Body<true>{this, place, Witness{effect}}, accesses, options);
        } else {
            push_body<false>(step, Body<false>{this, place, Witness{effect}}, accesses, options);
        }
    }

    static Views views_of() noexcept { return {}; }
    static Views views_of(View<const Byte> source) noexcept { return {.source = source}; }
    static Views views_of(View<Byte> target) noexcept { return {.target = target}; }
    static Views views_of(View<const Byte> source, View<Byte> target) noexcept { return {source, target}; }

    template <bool Async>
    struct Body {
        template <class... Parts>
        void operator()(Context& context, View<Parts>... views) const requires(!Async) {
            player->run(place, context, views_of(views...), {});
        }
        template <class... Parts>
        void operator()(Context& context, Completion done, View<Parts>... views) const requires(Async) {
            player->run(place, context, views_of(views...), std::move(done));
        }

        Player* player;
        Place place;
        Witness witness;
    };

    template <bool Async>
    void push_body(const Step& step, Body<Async> body, std::span<const Access> accesses, const PushOptions& options) {
        if (!step.uses_buffers()) {
            if constexpr (Async) {
                engine_.push_async(std::move(body), accesses, options, caller_of(step));
            } else if (!step.has(tries) || !engine_.try_push(std::move(body), accesses, options, caller_of(step))) {
                engine_.push(std::move(body), accesses, options, caller_of(step));  // NOLINT(*-use-after-move): refused
            }
            return;
        }
        const auto submit = [&](const auto&... parts) {
            if (hops(body.place.at)) {
                (parts.buffer->visits.store({}, std::memory_order_relaxed), ...);
            }
            if constexpr (Async) {
                buffers_->storage.push_async(options, std::move(body), parts..., accesses[0]);
            } else {
                buffers_->storage.push(options, std::move(body), parts..., accesses[0]);
            }
        };
        const Selection source = buffers_->select(step.source);
        const Selection target = buffers_->select(step.target);
        if (step.target.count == 0) {
            submit(source.access<const Byte>(caller_of(step)));
        } else if (step.source.count == 0) {
            submit(target.access<Byte>(caller_of(step)));
        } else {
            submit(source.access<const Byte>(caller_of(step)), target.access<Byte>(caller_of(step)));
        }
    }

    void run(Place place, Context& context, Views views, Completion done) {
        const Step& step = program_.steps[place.at];
        count_users(place, 1);
        std::uint64_t hash = step.id;
        if (const std::exception_ptr error = context.error()) {
            hash = fold(hash, observe_error(error));
        }
        if (step.has(nests)) {
            hash = nest(hash, nested_depth(step));
        }
        if (step.has(loops)) {
            std::atomic<std::uint64_t> sum{0};
            parallel_for(0, loop_length,
                         [&](std::size_t index) { sum.fetch_add(fold(hash, index), std::memory_order_relaxed); });
            hash = sum.load(std::memory_order_relaxed);
        }
        if (step.has(cancels)) {
            groups_[place.group].cancel();
        }
        if (program_.is_spawned(place.at + 1)) {
            push(place.at + 1);
        }
        if (!done) {
            work(place, hash, views, context.stream());
        } else if (step.has(finishes_at_once)) {
            finish(place, hash, views, std::move(done));
        } else {
            finisher_.add([=, this](Completion later) { finish(place, hash, views, std::move(later)); },
                          std::move(done));
        }
    }

    std::uint64_t nest(std::uint64_t value, unsigned depth) {
        const Var own = engine_.var();
        for (unsigned index = 0, count = nested_count(value); index < count; ++index) {
            engine_.push(
                [this, &value, index, depth] {
                    value = index == 0 && depth > 0 ? nest(fold(value, index), depth - 1) : fold(value, index);
                },
                {write(own)});
        }
        try {
            engine_.wait(own);
            return value;
        } catch (const OpError&) {
            return ~value;
        }
    }
    // NOLINTEND(misc-no-recursion)

    void finish(Place place, std::uint64_t hash, Views views, Completion done) noexcept {
        const Step& step = program_.steps[place.at];
        std::exception_ptr error;
        try {
            work(place, hash, views, nullptr);
        } catch (...) {
            error = std::current_exception();
        }
        if (error != nullptr) {
            done.fail(std::exchange(error, nullptr));
        } else if (!step.has(abandons)) {
            done.finish();
        }
    }

    void work(Place place, std::uint64_t hash, Views views, Stream stream) {
        const Step& step = program_.steps[place.at];
        if (machine_.in_body) [[unlikely]] {
            machine_.in_body(step);
        }
        if (step.uses_buffers()) [[unlikely]] {
            hash = buffers_->hash(step, views, hash);
        }
        hash = hash_variables(step, hash, values_.data());
        Observation& seen = record_.seen[place.at];
        seen = seen == overcrowded ? seen : seen + saw(hash);  // A body that runs twice shows.
        if (step.traits != 0) [[unlikely]] {
            count_users(place, -1);
            if (step.has(fails)) {
                throw Planned{};
            }
            if (step.has(async) && step.has(abandons)) {
                return;
            }
        }
        write_variables(step, hash, values_.data());
        if (step.target.count != 0) [[unlikely]] {
            buffers_->write(step, views, hash, stream);
        }
    }

    // Relaxed, so that the counts order nothing that the engine should.
    void count_users(Place place, int change) noexcept {
        for (const int units : {1, 2}) {
            if (program_.steps[place.at].has(units == 1 ? one_at_a_time : two_at_a_time) &&
                users_[units - 1].fetch_add(change, std::memory_order_relaxed) + change > units) {
                record_.seen[place.at] = overcrowded;
            }
        }
    }

    std::array<Value, max_variables + group_count> values_{};
    const Program& program_;
    const Machine& machine_;
    std::atomic<std::size_t>& position_;
    Record& record_;
    Engine engine_;
    std::vector<Var> variables_;
    Resource single_ = engine_.resource(1);
    Resource pair_ = engine_.resource(2);
    std::optional<Buffers> buffers_;
    std::vector<Group> groups_;
    std::array<std::uint32_t, group_count + 1> current_groups_{};
    std::uint32_t groups_made_ = 0;
    std::array<std::atomic<int>, 2> users_{};
    std::atomic<bool> surprised_{false};
    Finisher finisher_;
};

}  // namespace

Record play(const Program& program, const Machine& machine, std::atomic<std::size_t>& position) {
    Record record{.seen = std::vector<Observation>(program.steps.size() + 1),
                  .effects = std::vector<Effect>(program.racing ? program.steps.size() : 0),
                  .faults = detail::resolve_options(options_for(program, machine)).faults};
    Player{program, machine, position, record}.play();
    return record;
}

}  // namespace rwflow::stress
