#include "engine/run/steering.hpp"

#include <algorithm>
#include <utility>

#include "engine/base/thread.hpp"

namespace rwflow::detail {
namespace {

std::size_t steered_cpus(const Placement& placement) {
    int end = 0;
    if (placement.pinning == Pinning::automatic || placement.pinning == Pinning::l3) {
        for (const WorkerPlace& place : placement.workers) {
            end = std::max(end, place.cpus.back() + 1);
        }
    }
    return static_cast<std::size_t>(end);
}

}  // namespace

Steering::Steering(const Placement& placement) : placement_{placement}, workers_on_(steered_cpus(placement)) {}

void Steering::start(Seat& seat) noexcept {
    if (placement_.starts_at_home) {
        os::move_this_thread(placement_.workers[seat.worker].home_cpu);
    }
    sit(seat);
}

void Steering::leave(Seat& seat) noexcept {
    if (seat.cpu >= 0) {
        workers_on_[std::exchange(seat.cpu, -1)].fetch_sub(1, std::memory_order_relaxed);
    }
}

void Steering::sit(Seat& seat) noexcept {
    seat.epoch = epoch_.load(std::memory_order_relaxed);
    leave(seat);
    const int cpu = os::current_cpu();
    if (seat.worker < 0 || cpu < 0 || cpu >= std::ssize(workers_on_)) {
        return;
    }
    seat.cpu = cpu;
    if (workers_on_[cpu].fetch_add(1, std::memory_order_relaxed) == 0 ||
        sleeping_waiters_.load(std::memory_order_relaxed) == 0) {
        return;
    }
    const auto& workers = placement_.workers;
    for (std::size_t offset = 0; offset < workers.size(); ++offset) {
        const int home = workers[(seat.worker + offset) % workers.size()].home_cpu;
        int nobody = 0;
        if (workers_on_[home].load(std::memory_order_relaxed) == 0 &&
            std::ranges::binary_search(workers[seat.worker].cpus, home) &&
            workers_on_[home].compare_exchange_strong(nobody, 1, std::memory_order_relaxed)) {
            leave(seat);
            seat.cpu = home;
            os::move_this_thread(home);
            return;
        }
    }
}

}  // namespace rwflow::detail
