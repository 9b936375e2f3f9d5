// The pushes of a running program, and their bodies.
#include <algorithm>
#include <rwflow/rwflow.hpp>

#include "engine/graph/internals.hpp"
#include "engine/run/core.hpp"
#include "tools/commands/stress/nested.hpp"
#include "tools/commands/stress/playing.hpp"

namespace rwflow::stress {
namespace {

constexpr std::size_t most_hopping_steps = 20'000;  // After them, variables find their homes as usual.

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

Views views_of() noexcept { return {}; }
Views views_of(View<const Byte> source) noexcept { return {.source = source}; }
Views views_of(View<Byte> target) noexcept { return {.target = target}; }
Views views_of(View<const Byte> source, View<Byte> target) noexcept { return {source, target}; }
Views views_of(const Tracked& source) noexcept { return {.source = source.cell}; }
Views views_of(Tracked& target) noexcept { return {.target = target.cell}; }

// Calls `visit(element, offset)` for each byte of the box, with its offset from the first in a row-major grid.
template <class T, std::size_t Rank, class Visit>
void for_each_element(GridView<T, Rank> view, std::size_t cell_bytes, Visit visit) {
    const std::size_t side = Rank == 2 ? 8 : 4;
    for (const std::size_t i : view.indices(0)) {
        for (const std::size_t j : view.indices(1)) {
            if constexpr (Rank == 2) {
                visit(view(i, j), (i - view.first(0)) * side * cell_bytes + j - view.first(1));
            } else {
                const std::size_t row = (i - view.first(0)) * side + j - view.first(1);
                for (const std::size_t k : view.indices(2)) {
                    visit(view(i, j, k), row * side * cell_bytes + k - view.first(2));
                }
            }
        }
    }
}

}  // namespace

template <Form Of>
struct Player::Body {
    template <class... Given>
    auto operator()(Context& context, Given&&... given) const requires(Of != Form::asynchronous) {
        return call(context, views_of(std::forward<Given>(given)...));
    }
    template <class... Parts>
    void operator()(Context& context, Completion done, View<Parts>... views) const requires(Of == Form::asynchronous) {
        player->run(place, player->begin(place, context), context, views_of(views...), std::move(done));
    }
    auto call(Context& context, Views views) const {
        if constexpr (Of == Form::coroutine) {
            return player->run_as_task(place, context, views);
        } else {
            player->run(place, player->begin(place, context), context, views, {});
        }
    }

    Player* player;
    Place place;
    Witness witness;
};

template <Form Of>
struct Player::Submitted {
    Tracked operator()(Context& context, const Tracked& source) const requires(Of == Form::function) {
        Tracked result = body.player->buffers_->make_value(0);
        body.call(context, {source.cell, result.cell});
        return result;
    }
    Task<Tracked> operator()(Context& context, const Tracked& source) const requires(Of == Form::coroutine) {
        Tracked result = body.player->buffers_->make_value(0);
        const Views views{source.cell, result.cell};
        co_await body.call(context, views);
        co_return result;
    }

    Body<Of> body;
};

// The body works on copies of the two boxes, which are made through the coordinates of the views.
template <std::size_t Rank>
struct Player::OnGrid {
    void operator()(Context& context, GridView<const Byte, Rank> in, GridView<Byte, Rank> out) const {
        const std::size_t cell_bytes = body.player->program_.cell_bytes;
        std::vector<Byte> source(cells_per_buffer * cell_bytes);
        std::vector<Byte> target(source.size());
        for_each_element(in, cell_bytes, [&](Byte element, std::size_t offset) { source[offset] = element; });
        if (body.player->program_.steps[body.place.at].target.mode != AccessMode::overwrite) {
            for_each_element(out, cell_bytes, [&](Byte element, std::size_t offset) { target[offset] = element; });
        }
        body.call(context, {source, target});
        for_each_element(out, cell_bytes, [&](Byte& element, std::size_t offset) { element = target[offset]; });
    }

    Body<Form::function> body;
};

bool Player::hops(std::size_t at) const noexcept {
    return program_.variables % 2 == 0 && at % 3 == 0 && at < most_hopping_steps;
}

// Threads seldom collide enough to split the graph. So here one changes its shard, and takes the variables along.
void Player::hop(std::size_t shard, std::span<const Access> accesses) {
    detail::Internals::core(engine_)->shards().assign(shard);
    for (const Access& access : accesses) {
        detail::Internals::variable(access)->visits.store({}, std::memory_order_relaxed);
    }
}

// NOLINTBEGIN(misc-no-recursion): bodies push, but later.
void Player::push(std::size_t at) {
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

void Player::push_with_options(Place place, std::span<const Access> accesses) {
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
        push_body<Form::asynchronous>(step, {this, place, Witness{effect}}, accesses, options);
    } else if (step.has(awaits | forks)) {
        push_body<Form::coroutine>(step, {this, place, Witness{effect}}, accesses, options);
    } else if (step.has(reduces)) {
        push_reduction(step, {this, place, Witness{effect}}, accesses[0], options);
    } else if (!step.has(on_grid)) {
        push_body<Form::function>(step, {this, place, Witness{effect}}, accesses, options);
    } else if (step.target.axes[1].stride == 0) {
        push_on_grid<2>(step, {this, place, Witness{effect}}, accesses[0], options);
    } else {
        push_on_grid<3>(step, {this, place, Witness{effect}}, accesses[0], options);
    }
}

template <Form Of>
void Player::push_body(const Step& step, Body<Of> body, std::span<const Access> accesses, const PushOptions& options) {
    if (!step.uses_buffers()) {
        if constexpr (Of == Form::asynchronous) {
            engine_.push_async(std::move(body), accesses, options, caller_of(step));
        } else if (!step.has(tries) || !engine_.try_push(std::move(body), accesses, options, caller_of(step))) {
            engine_.push(std::move(body), accesses, options, caller_of(step));  // NOLINT(*-use-after-move): refused
        }
        return;
    }
    if constexpr (Of != Form::asynchronous) {
        if (step.source.is_object() || step.target.is_object()) {
            push_on_object(step, std::move(body), accesses[0], options);
            return;
        }
    }
    const auto submit = [&](const auto&... parts) {
        if (hops(body.place.at)) {
            (parts.buffer->visits.store({}, std::memory_order_relaxed), ...);
        }
        if constexpr (Of == Form::asynchronous) {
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

template <Form Of>
void Player::push_on_object(const Step& step, Body<Of> body, Access access, const PushOptions& options) {
    Storage& storage = buffers_->storage;
    if (step.submits()) {
        buffers_->object(step.target) = storage.submit(options, Submitted<Of>{std::move(body)},
                                                       read(buffers_->object(step.source), caller_of(step)), access);
    } else if (step.source.count != 0) {
        storage.push(options, std::move(body), read(buffers_->object(step.source), caller_of(step)), access);
    } else {
        auto target = write(buffers_->object(step.target), caller_of(step));
        target.mode = step.target.mode;
        storage.push(options, std::move(body), target, access);
    }
}

void Player::push_reduction(const Step& step, Body<Form::function> body, Access access, const PushOptions& options) {
    if (!step.target.is_object()) {
        const Buffer<Byte> target = buffers_->select(step.target).slice;
        buffers_->storage.push(options, std::move(body),
                               reduce(target, &combine_cells, reduction_identity, caller_of(step)), access);
        return;
    }
    const auto combine = [](Tracked total, const Tracked& partial) {
        std::ranges::transform(total.cell, partial.cell, total.cell.begin(), combine_cells);
        return total;
    };
    buffers_->storage.push(
        options, std::move(body),
        reduce(buffers_->object(step.target), combine, buffers_->make_value(reduction_identity), caller_of(step)),
        access);
}

// The last dimension counts bytes.
template <std::size_t Rank>
void Player::push_on_grid(const Step& step, Body<Form::function> body, Access access, const PushOptions& options) {
    constexpr std::size_t side = Rank == 2 ? 8 : 4;
    const Patch& patch = step.target;
    std::array<std::size_t, Rank> whole{};
    std::array<std::size_t, Rank> first{};
    std::array<std::size_t, Rank> extents{};
    std::array<std::size_t, Rank> halo{};
    for (std::size_t axis = 0, rest = patch.first; axis < Rank; ++axis, rest /= side) {
        const std::size_t unit = axis == 0 ? program_.cell_bytes : 1;
        const std::size_t d = Rank - 1 - axis;
        whole[d] = side * unit;
        first[d] = rest % side * unit;
        extents[d] = (axis == 0 ? patch.count : patch.axes[axis - 1].count) * unit;
        halo[d] = step.source.cells() != patch.cells() ? unit : 0;
    }
    const Grid<Byte, Rank> tile = Grid<Byte, Rank>{buffers_->whole(patch), whole}.box(first, extents);
    const Grid<Byte, Rank> from{buffers_->whole(step.source), whole};
    buffers_->storage.push(
        options, OnGrid<Rank>{std::move(body)}, read(from.box(tile).halo(halo), caller_of(step)),
        patch.mode == AccessMode::write ? write(tile, caller_of(step)) : overwrite(tile, caller_of(step)), access);
}

std::uint64_t Player::begin(Place place, Context& context) {
    count_users(place, 1);
    const std::uint64_t id = program_.steps[place.at].id;
    const std::exception_ptr error = context.error();
    return error != nullptr ? fold(id, observe_error(error)) : id;
}

Task<> Player::run_as_task(Place place, Context& context, Views views) {
    const Step& step = program_.steps[place.at];
    std::uint64_t hash = begin(place, context);
    if (step.has(awaits)) {
        hash = co_await await_nested(engine_, buffers_ ? &buffers_->storage : nullptr, hash, nested_depth(step));
    }
    if (step.has(forks)) {
        hash = co_await fork_tree(engine_, hash, fork_depth(step));
    }
    run(place, hash, context, views, {});
}

void Player::run(Place place, std::uint64_t hash, Context& context, Views views, Completion done) {
    const Step& step = program_.steps[place.at];
    if (step.has(nests)) {
        hash = nest(engine_, hash, nested_depth(step));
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
        finisher_.add([=, this](Completion later) { finish(place, hash, views, std::move(later)); }, std::move(done));
    }
}

// NOLINTEND(misc-no-recursion)

void Player::finish(Place place, std::uint64_t hash, Views views, Completion done) noexcept {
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

void Player::work(Place place, std::uint64_t hash, Views views, Stream stream) {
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
void Player::count_users(Place place, int change) noexcept {
    for (const int units : {1, 2}) {
        if (program_.steps[place.at].has(units == 1 ? one_at_a_time : two_at_a_time) &&
            users_[units - 1].fetch_add(change, std::memory_order_relaxed) + change > units) {
            record_.seen[place.at] = overcrowded;
        }
    }
}

}  // namespace rwflow::stress
