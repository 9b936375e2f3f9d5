#include "storage/devices/budget.hpp"

#include <algorithm>
#include <array>
#include <rwflow/pool.hpp>

#include "engine/base/scope_exit.hpp"

namespace rwflow::detail {
namespace {

using namespace std::chrono_literals;

// After a free, so many requests that do not fit end the search. A review looks at all.
constexpr std::size_t quick_refusals = 4;
constexpr std::size_t listed_buffers = 5;

std::pair<std::uint64_t, std::uint64_t> key_of(const Request& request) noexcept {
    return {request.staging->operation->origin, request.staging->operation->seq};
}

std::pair<std::uint64_t, std::uint64_t> urgency_of(const Request& request) noexcept {
    const std::uint64_t seq = request.staging->operation->seq;
    return {UINT64_MAX - (request.signal != nullptr ? seq : request.staging->pusher_seq), seq};
}

template <class Requests>
Request* find_request(const Requests& requests, std::size_t count, const std::function<bool(const Request&)>& accepts) {
    for (auto entry = requests.begin(); entry != requests.end() && count-- > 0; ++entry) {
        if (accepts(*entry->second)) {
            return entry->second;
        }
    }
    return nullptr;
}

template <class Requests>
void erase_request(Requests& requests, const typename Requests::key_type& key, const Request& request) noexcept {
    auto entry = requests.lower_bound(key);
    while (entry->second != &request) {
        ++entry;
    }
    requests.erase(entry);
}

bool is_late(const Request& request) noexcept {
    return request.staging->reservation != nullptr && request.staging->reservation->taking.late;
}

bool is_counted(const Replica& replica) noexcept {
    return replica.granted.load(std::memory_order_relaxed) || replica.planner != nullptr;
}

std::size_t narrowed(Wide bytes) noexcept { return static_cast<std::size_t>(std::min<Wide>(bytes, SIZE_MAX)); }

std::string in_words(Wide bytes) { return std::to_string(narrowed(bytes)) + " bytes"; }

std::string describe_objects(const std::map<const BufferState*, std::size_t>& objects) {
    std::vector<std::pair<const BufferState*, std::size_t>> largest(std::min(objects.size(), listed_buffers));
    const auto key = [](const auto& each) { return std::pair{SIZE_MAX - each.second, each.first->id}; };
    std::partial_sort_copy(objects.begin(), objects.end(), largest.begin(), largest.end(),
                           [&](const auto& a, const auto& b) { return key(a) < key(b); });
    std::string text;
    for (const auto& [object, size_bytes] : largest) {
        text += (text.empty() ? ": " : ", ") + object->label() + " (" + in_words(size_bytes) + ")";
    }
    return text;
}

}  // namespace

std::chrono::duration<double> short_patience(const Core& core) noexcept {
    return std::min<std::chrono::duration<double>>(core.options.stall_interval, 250ms) / 10;
}

std::string describe_use(std::vector<const Replica*> live, std::size_t other_bytes) {
    Wide used_bytes = other_bytes;
    for (const Replica* each : live) {
        used_bytes += each->buffer.size_bytes;
    }
    const auto listed = live.begin() + static_cast<std::ptrdiff_t>(std::min(live.size(), listed_buffers));
    std::partial_sort(live.begin(), listed, live.end(), [](const Replica* a, const Replica* b) {
        return std::tie(b->buffer.size_bytes, a->buffer.name) < std::tie(a->buffer.size_bytes, b->buffer.name);
    });

    std::string text = in_words(used_bytes) + " are in use";
    for (auto each = live.begin(); each != listed; ++each) {
        text += (each == live.begin() ? ". The largest live buffers: " : ", ") + (*each)->buffer.label() + " (" +
                in_words((*each)->buffer.size_bytes) + ")";
    }
    return text;
}

Budget::Budget(Core& core, std::size_t limit_bytes, std::string device_label)
    : core_{core}, limit_bytes_{limit_bytes != 0 ? limit_bytes : SIZE_MAX}, device_label_{std::move(device_label)} {}

// A buffer that can never fit fails at once, and must not hold up the others until then.
std::size_t Budget::planned_bytes(const Replica& replica) const noexcept {
    return replica.buffer.unsized || replica.buffer.size_bytes > limit_bytes_ ? 0 : replica.buffer.size_bytes;
}

void Budget::plan(Staging& staging) {
    staging.reservation = new Reservation{++reservations_};
    ScopeExit undo{[&] { forget(staging); }};
    staging.reservation->request.staging = &staging;
    staging.reservation->taking.taker = staging.reservation;
    staging.reservation->taking.late = std::ranges::any_of(staging.uses, &BufferUse::produces);
    timeline_.append(staging.reservation->taking);
    for (const BufferUse& use : staging.uses) {
        Replica& replica = *use.residency().replica_on(staging.device);
        replica.users.emplace(staging.reservation->number, staging.reservation);
        replan(replica);
    }
    undo.dismiss();
}

// The earliest pending operation on the replica is expected to take its block.
void Budget::replan(Replica& replica) noexcept {
    replica.users.erase(replica.users.begin(), replica.users.upper_bound(reservations_at_fork_));
    const bool wanted = !replica.granted.load(std::memory_order_relaxed) && !replica.users.empty();
    Reservation* const planner = wanted ? replica.users.begin()->second : nullptr;
    if (Reservation* const old = std::exchange(replica.planner, planner); old != planner) {
        if (old != nullptr) {
            timeline_.set_bytes(old->taking, old->taking.bytes - planned_bytes(replica));
        }
        if (planner != nullptr) {
            timeline_.set_bytes(planner->taking, planner->taking.bytes + planned_bytes(replica));
        }
    }
}

void Budget::forget(Staging& staging) noexcept {
    const std::unique_ptr<Reservation> reservation{std::exchange(staging.reservation, nullptr)};
    for (const BufferUse& use : staging.uses) {
        Replica& replica = *use.residency().replica_on(staging.device);
        replica.users.erase(reservation->number);
        replan(replica);
        if (!is_counted(replica)) {  // All who could have taken it were skipped, or have failed.
            timeline_.remove(replica.free);
        }
    }
    const bool was_listed = reservation->taking.listed();
    timeline_.remove(reservation->taking);
    note_start(reservation->request);
    if (was_listed) {
        grant_waiting(quick_refusals);
    }
}

void Budget::expect_free(Replica& replica) noexcept {
    replan(replica);
    if (limited() && is_counted(replica) && !replica.borrowed && planned_bytes(replica) != 0) {
        try {
            replica.free.bytes = -Wide{planned_bytes(replica)};
            timeline_.append(replica.free);
        } catch (const std::bad_alloc&) {  // Without the event, later operations only wait longer.
            return;
        }
    }
}

void Budget::release(Replica& replica) noexcept {
    timeline_.remove(replica.free);
    if (!replica.borrowed && replica.granted.load(std::memory_order_relaxed)) {
        take_back(replica);
        note_free();
    }
}

void Budget::note_eviction(Replica& replica) noexcept {
    if (replica.granted.load(std::memory_order_relaxed)) {
        take_back(replica);
        replan(replica);
        is_counted(replica) ? void() : timeline_.remove(replica.free);
        note_free();
    }
}

void Budget::take_back(Replica& replica) noexcept {
    replica.granted.store(false, std::memory_order_relaxed);
    granted_.back()->index = replica.index;
    granted_[replica.index] = granted_.back();
    granted_.pop_back();
    held_bytes_ -= replica.buffer.size_bytes;
    Future::set_resident(replica, false);
}

void Budget::note_free() noexcept {
    ++frees_;
    grant_waiting(quick_refusals);
}

void Budget::recount_objects(const BufferState& object, std::size_t before_bytes, std::size_t after_bytes) noexcept {
    if (limited()) {
        after_bytes != 0 ? void(objects_[&object] = after_bytes) : void(objects_.erase(&object));
        object_bytes_ += Wide{after_bytes} - before_bytes;
        held_bytes_ += Wide{after_bytes} - before_bytes;
        after_bytes < before_bytes ? note_free() : void();
    }
}

// The replicas that are not granted yet, each once.
template <class Visit>
void Budget::for_each_wanted(const Request& request, Visit&& visit) {
    const std::uint64_t mark = ++mark_;
    const auto offer = [&](Replica& replica) {
        if (!replica.granted.load(std::memory_order_relaxed) && replica.buffer.known_bytes() != 0 &&
            std::exchange(replica.mark, mark) != mark) {
            visit(replica);
        }
    };
    if (request.single != nullptr) {
        offer(*request.single);
        return;
    }
    for (const BufferUse& use : request.staging->uses) {
        if (!use.produces) {
            offer(*use.residency().replica_on(request.staging->device));
        }
    }
}

Wide Budget::wanted_bytes(const Request& request) {
    Wide bytes = 0;
    for_each_wanted(request, [&](const Replica& replica) { bytes += replica.buffer.size_bytes; });
    return bytes;
}

Timeline::Summary Budget::before(const Request& request) {
    if (request.staging->reservation == nullptr) {
        return {};
    }
    const auto shift = [&](int sign) {
        for_each_wanted(request, [&](const Replica& replica) {
            if (replica.planner != nullptr && replica.planner != request.staging->reservation) {
                Timeline::Event& taking = replica.planner->taking;
                timeline_.set_bytes(taking, taking.bytes + sign * Wide{planned_bytes(replica)});
            }
        });
    };
    shift(-1);
    const Timeline::Summary summary = timeline_.before(request.staging->reservation->taking);
    shift(+1);
    return summary;
}

// Without `in_order`, it is enough that there is room now.
bool Budget::may_grant(const Request& request, bool in_order) {
    if (request.exhausted_at) {
        return frees_ != *request.exhausted_at;
    }
    const Wide bytes = wanted_bytes(request);
    const Wide level = held_bytes_ + bytes;
    if (bytes != 0 && level > limit_bytes_) {
        return false;
    }
    if (in_order && ((!urgent_.empty() && !request.urgent) || crowds_producers(request))) {
        return false;
    }
    if (!in_order || (bytes == 0 && !is_late(request))) {
        return true;
    }
    // A body that waits holds a thread. Starting more that will wait as well would only add threads.
    const Timeline::Summary earlier = before(request);
    if (request.signal == nullptr && !waiting_bodies_.empty() &&
        (*waiting_bodies_.begin() < key_of(request) || (is_late(request) && earlier.late))) {
        return false;
    }
    if (request.signal == nullptr && is_late(request) && earlier.late && woken_late_ >= core_.workers()) {
        return false;
    }
    // Nobody knows what an earlier `produce` will need, so it is left half.
    return bytes == 0 || (level + earlier.peak <= limit_bytes_ && (!earlier.late || level <= limit_bytes_ / 2));
}

bool Budget::crowds_producers(const Request& request) const noexcept {
    const auto inputs_of = [](const Staging& staging) {
        Wide bytes = 0;
        for (const UnitUse& unit : staging.units) {
            bytes += unit.reads && unit.replica->future != nullptr ? unit.replica->buffer.known_bytes() : 0;
        }
        return bytes;
    };
    if (!is_late(request) || request.signal != nullptr || future.holders().contains(request.staging->pusher_seq)) {
        return false;
    }
    const auto is_awaited = [](const BufferUse& use) { return use.produces && !use.started; };
    Wide other_bytes = 0;
    bool is_alone = true;
    for (const auto& [seq, holder] : future.holders()) {
        if (std::ranges::any_of(holder->uses, is_awaited)) {
            other_bytes += inputs_of(*holder);
            is_alone = false;
        }
    }
    return !is_alone && other_bytes + inputs_of(*request.staging) > limit_bytes_ / 4;
}

bool Budget::serial_run_fits(const Request& request) {
    const Timeline::Summary earlier = before(request);
    const Wide peak = std::max(earlier.peak, earlier.change + wanted_bytes(request));
    return request.signal == nullptr && !is_late(request) && !earlier.late && held_bytes_ + peak <= limit_bytes_;
}

void Budget::grant(Request& request) noexcept {
    request.state = Request::State::granted;
    for_each_wanted(request, [&](Replica& replica) { grant(replica); });
    if (request.staging->number != 0) {
        future.note_start(*request.staging);
        future.set_pinned(*request.staging, true);
    }
    if (request.staging->reservation != nullptr && !is_late(request)) {
        timeline_.remove(request.staging->reservation->taking);
    }
}

void Budget::grant(Replica& replica) noexcept {
    held_bytes_ += replica.buffer.size_bytes;
    replica.index = granted_.size();
    granted_.push_back(&replica);
    replica.granted.store(true, std::memory_order_release);
    Future::set_resident(replica, true);
    replan(replica);
}

bool Budget::grant_now(Replica& replica) noexcept {
    if (!replica.granted.load(std::memory_order_relaxed) && held_bytes_ + replica.buffer.size_bytes <= limit_bytes_) {
        grant(replica);
    }
    return replica.granted.load(std::memory_order_relaxed);
}

bool Budget::has_room_to_spare(const Replica& replica) const noexcept {
    const Wide planned =
        replica.planner != nullptr ? timeline_.before(replica.planner->taking).peak : timeline_.all().peak;
    return replica.granted.load(std::memory_order_relaxed) ||
           held_bytes_ + replica.buffer.size_bytes + std::max<Wide>(planned, 0) <= limit_bytes_;
}

OutOfMemory Budget::refusal_of(Replica& replica) {
    Request request{.single = &replica};
    if (replica.granted.load(std::memory_order_relaxed)) {
        request.exhausted_at = frees_;
    }
    return {explain(request), replica.buffer.size_bytes, limited() ? limit_bytes_ : 0};
}

void Budget::refuse(Request& request) noexcept {
    const Wide bytes = request.exhausted_at ? request.single->buffer.size_bytes : wanted_bytes(request);
    request.state = Request::State::refused;
    request.error =
        std::make_exception_ptr(OutOfMemory{explain(request), narrowed(bytes), limited() ? limit_bytes_ : 0});
}

std::string Budget::explain(const Request& request) {
    Wide bytes = 0;
    std::string names;
    std::size_t count = 0;
    const auto add = [&](const Replica& replica) {
        bytes += replica.buffer.size_bytes;
        names += ++count > listed_buffers ? "" : (count > 1 ? ", " : "") + replica.buffer.label();
    };
    request.exhausted_at ? add(*request.single) : for_each_wanted(request, add);

    std::vector<const Replica*> live;
    std::ranges::copy_if(granted_, std::back_inserter(live),
                         [&](const Replica* each) { return each != request.single; });
    std::size_t other_bytes = narrowed(object_bytes_);
    if (shared_pool_ != nullptr) {
        other_bytes = shared_pool_->statistics().live_bytes;
        std::erase_if(live, [](const Replica* each) { return each->buffer.size_bytes < always_counted_bytes; });
        for (const Replica* each : live) {
            other_bytes -= std::min(other_bytes, each->buffer.size_bytes);
        }
    }
    std::string text = "cannot allocate " + in_words(bytes) + " for " + names +
                       (count > listed_buffers ? " and more" : "") + " on " + device_label_ + ": ";
    text += request.exhausted_at ? "its memory resource has no room. " : "";
    text += limited() ? "the budget is " + in_words(limit_bytes_) : "there is no budget";
    text += ", and " + describe_use(std::move(live), other_bytes);
    text += object_bytes_ != 0 ? ". Objects own " + in_words(object_bytes_) + describe_objects(objects_) : "";
    text += request.staging != nullptr && is_too_large(request) ? ". What the operation names does not fit together"
                                                                : future.describe_holders(request.staging);
    return text + (request.exhausted_at ? ". Drop buffers sooner." : ". Drop buffers sooner, or raise budget_bytes.");
}

void Budget::submit(Request& request) {
    const ScopeExit started{[&] {
        if (request.signal != nullptr && request.staging->reservation != nullptr) {
            note_start(request.staging->reservation->request);
        }
    }};
    if (may_grant(request, true)) {
        grant(request);
        grant_waiting(quick_refusals);  // Requests that waited for this one to go first, or for the same block.
        return;
    }
    if (wanted_bytes(request) > limit_bytes_ || is_too_large(request)) {
        refuse(request);
        return;
    }
    const auto entry = waiting_.emplace(key_of(request), &request);
    if (request.signal != nullptr) {
        waiting_bodies_.insert(entry->first);
    }
    request.state = Request::State::waiting;
    request.staging->operation->starved.fetch_add(1, std::memory_order_relaxed);
    // Where it is plain already, there is no need to wait for a review; the serial executor never does.
    if (std::string warning; entry == waiting_.begin() && judge(request, warning)) {
        unlist(request);
        grant_waiting(quick_refusals);
    }
}

void Budget::withdraw(Request& request) noexcept {
    if (request.state == Request::State::waiting) {
        refuse(request);
        unlist(request);
    }
}

void Budget::unlist(Request& request) noexcept {
    erase_request(waiting_, key_of(request), request);
    if (request.signal != nullptr) {
        waiting_bodies_.erase(waiting_bodies_.find(key_of(request)));
    }
    if (std::exchange(request.urgent, false)) {
        erase_request(urgent_, urgency_of(request), request);
    }
    request.staging->operation->starved.fetch_sub(1, std::memory_order_relaxed);
}

// The request lives on, since its owner needs the storage's lock before it lets go of it.
void Budget::wake(Request& request) noexcept {
    unlist(request);
    if (request.signal != nullptr) {
        core_.executor().raise(*request.signal);
    } else {
        request.woken_late = is_late(request);
        woken_late_ += request.woken_late ? 1 : 0;
        core_.executor().submit(std::array{request.staging->operation}, core_.own_runner(), Executor::Source::released);
    }
}

void Budget::note_start(Request& request) noexcept {
    if (std::exchange(request.woken_late, false)) {
        --woken_late_;
        grant_waiting(quick_refusals);
    }
}

void Budget::grant_waiting(std::size_t most_refusals) noexcept {
    for (auto entry = waiting_.begin(); entry != waiting_.end() && most_refusals > 0;) {
        Request& request = *(entry++)->second;
        if (may_grant(request, true)) {
            grant(request);
            wake(request);
        } else {
            --most_refusals;
        }
    }
}

// Returns whether it has granted or refused the request.
bool Budget::judge(Request& request, std::string& warning) {
    const auto now = Clock::now();
    const std::chrono::duration<double> stall_interval = core_.options.stall_interval;
    const bool fits = serial_run_fits(request);
    const bool first_look = request.next_review == Clock::time_point{};
    if (now < request.next_review || is_judged_by_pager()) {
        return false;
    }
    // Looking at the graph takes time in proportion to the backlog, and one that fits is almost always granted.
    request.next_review = fits ? deadline_after(std::min<std::chrono::duration<double>>(stall_interval, 250ms)) : now;
    if (fits && first_look) {
        return false;
    }
    const Outlook outlook = core_.waiting.outlook(*request.staging->operation, request.horizon);
    request.next_review = std::max(request.next_review, now + 20 * (Clock::now() - now));
    if (outlook == Outlook::progress) {
        request.held_up_since = {};
        return false;
    }
    if (outlook == Outlook::completions) {
        request.held_up_since = request.held_up_since == Clock::time_point{} ? now : request.held_up_since;
        if (now - request.held_up_since < 4 * stall_interval) {
            return false;
        }
        if (fits) {
            warning = warning_for(request);
            return false;
        }
    }
    may_grant(request, false) ? grant(request) : refuse(request);
    return true;
}

std::string Budget::warning_for(Request& request) const {
    return std::exchange(request.warned, true)
               ? ""
               : "operation " + request.staging->operation->describe() + " waits for memory on " + device_label_ +
                     ", behind operations that wait for a Completion or a host guard";
}

bool Budget::review(std::string& warning) {
    if (Clock::now() >= next_search_) {
        grant_waiting(SIZE_MAX);
        next_search_ = Clock::now() + 50ms;
    }
    Request* first = waiting_.empty() ? nullptr : waiting_.begin()->second;
    if (first == nullptr || !judge(*first, warning)) {
        return false;
    }
    wake(*first);
    grant_waiting(quick_refusals);
    return true;
}

// The timeline does not know what buffers of unknown size take.
Request* Budget::head() const noexcept {
    const Timeline::Event* const taking = timeline_.first_taking();
    Request* const planned = taking != nullptr ? &taking->taker->request : nullptr;
    Request* const waiting = waiting_.empty() ? nullptr : waiting_.begin()->second;
    return planned == nullptr || (waiting != nullptr && waiting->staging->number <= planned->staging->number) ? waiting
                                                                                                              : planned;
}

Request* Budget::find_waiting(std::size_t count, const std::function<bool(const Request&)>& accepts) const {
    return find_request(waiting_, count, accepts);
}

Request* Budget::find_urgent(std::size_t count, const std::function<bool(const Request&)>& accepts) const {
    return find_request(urgent_, count, accepts);
}

bool Budget::make_urgent(Request& request) noexcept {
    if (std::exchange(request.urgent, true)) {
        return false;
    }
    urgent_.emplace(urgency_of(request), &request);
    return true;
}

// A resource that has refused may agree after any free.
Wide Budget::lacking_bytes(const Request& request) {
    if (request.exhausted_at) {
        return frees_ == *request.exhausted_at ? 1 : 0;
    }
    const Wide bytes = wanted_bytes(request);
    return bytes != 0 ? held_bytes_ + bytes - limit_bytes_ : 0;
}

bool Budget::is_too_large(const Request& request) const noexcept {
    Wide bytes = 0;
    for (const UnitUse& unit : request.staging->units) {
        const bool is_produced = unit.replica->buffer.unsized && !unit.reads && request.single == nullptr;
        bytes += unit.replica->borrowed || is_produced ? 0 : unit.replica->buffer.known_bytes();
    }
    return bytes > limit_bytes_;
}

bool Budget::serve(Request& request) noexcept {
    const bool had_all = wanted_bytes(request) == 0;
    const bool starts = request.state == Request::State::waiting && !crowds_producers(request) &&
                        (request.urgent || request.signal != nullptr || !is_late(request) || !before(request).late);
    if (starts) {
        grant(request);
        wake(request);
    } else {
        for_each_wanted(request, [&](Replica& replica) { grant(replica); });
    }
    grant_waiting(quick_refusals);
    return starts || !had_all;
}

void Budget::fail(Request& request, const std::exception_ptr& error) noexcept {
    refuse(request);
    request.error = error != nullptr ? error : request.error;
    wake(request);
    grant_waiting(quick_refusals);
}

// The operations that were pending never run, and the buffers that they would have freed stay.
void Budget::recover_in_child() noexcept {
    for (const auto& [key, request] : waiting_) {
        request->staging->operation->starved.store(0, std::memory_order_relaxed);
    }
    waiting_.clear();
    waiting_bodies_.clear();
    urgent_.clear();
    future.recover_in_child();
    woken_late_ = 0;
    timeline_.clear();
    reservations_at_fork_ = reservations_;
}

}  // namespace rwflow::detail
