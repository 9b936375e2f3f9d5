// The requests that wait for a budget: listing, waking and judging them.
#include <algorithm>
#include <array>

#include "engine/base/scope_exit.hpp"
#include "storage/devices/budget_requests.hpp"

namespace rwflow::detail {
namespace {

using namespace std::chrono_literals;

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

}  // namespace

std::chrono::duration<double> short_patience(const Core& core) noexcept {
    return std::min<std::chrono::duration<double>>(core.options.stall_interval, 250ms) / 10;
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

}  // namespace rwflow::detail
