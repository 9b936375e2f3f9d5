// One run of a program on an engine. player.cpp has the steps of the host, and pushing.cpp the pushes and their bodies.
#pragma once

#include <atomic>
#include <optional>
#include <stdexcept>

#include "tools/commands/stress/buffers.hpp"
#include "tools/commands/stress/finisher.hpp"
#include "tools/commands/stress/player.hpp"

namespace rwflow::stress {

struct Planned : std::runtime_error {
    Planned() : std::runtime_error{"the program says so"} {}
};

inline detail::Caller caller_of(const Step& step) noexcept {
    return detail::Caller{{"step", static_cast<int>(step.id)}};
}

enum class Form : std::uint8_t { function, asynchronous, coroutine };

class Player {
public:
    /// `census` counts the values of its objects.
    Player(const Program& program, const Machine& machine, std::atomic<std::size_t>& position, Record& record,
           Tracked::Census& census, Files& files);
    Player(const Player&) = delete;
    Player& operator=(const Player&) = delete;
    ~Player();

    void play();

private:
    // What a closure keeps of its step.
    struct Place {
        std::uint32_t at;
        std::uint32_t group;  // An index into `groups_`.
    };

    template <Form Of>
    struct Body;
    template <Form Of>
    struct Submitted;
    template <std::size_t Rank>
    struct OnGrid;

    void play_in_turn(std::size_t first, std::size_t last);
    std::size_t play_block(std::size_t at);
    void race();
    Observation observe(const OpError& error);
    template <class Look>
    Observation observe_call(Look&& look);
    Observation observe_error(const std::exception_ptr& error);
    void renew_group(unsigned group);
    Observation look_at(Touch touch) noexcept;
    void look_when_ready(std::size_t at);
    Observation act(const Step& step);

    [[nodiscard]] bool hops(std::size_t at) const noexcept;
    void hop(std::size_t shard, std::span<const Access> accesses);
    void push(std::size_t at);
    void push_with_options(Place place, std::span<const Access> accesses);
    template <Form Of>
    void push_body(const Step& step, Body<Of> body, std::span<const Access> accesses, const PushOptions& options);
    template <Form Of>
    void push_on_object(const Step& step, Body<Of> body, Access access, const PushOptions& options);
    void push_reduction(const Step& step, Body<Form::function> body, Access access, const PushOptions& options);
    template <std::size_t Rank>
    void push_on_grid(const Step& step, Body<Form::function> body, Access access, const PushOptions& options);

    /// `begin` gives the hash that `run` goes on with.
    std::uint64_t begin(Place place, Context& context);
    void run(Place place, std::uint64_t hash, Context& context, Views views, Completion done);
    Task<> run_as_task(Place place, Context& context, Views views);
    void finish(Place place, std::uint64_t hash, Views views, Completion done) noexcept;
    void work(Place place, std::uint64_t hash, Views views, Stream stream);
    void count_users(Place place, int change) noexcept;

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

}  // namespace rwflow::stress
