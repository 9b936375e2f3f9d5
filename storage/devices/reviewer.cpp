#include "storage/devices/reviewer.hpp"

#include <thread>

namespace rwflow::detail {
namespace {

using namespace std::chrono_literals;

}  // namespace

void Reviewer::request(Request& wish) noexcept {
    Budget& budget = devices_.space(wish.staging->device).budget;
    budget.submit(wish);
    try {
        if (wish.state == Request::State::waiting) {
            start_reviews();
        }
    } catch (const std::exception&) {
        budget.withdraw(wish);                  // With nobody to judge it, it could wait for ever.
        wish.error = std::current_exception();  // What is lacking is a thread, and not memory.
    }
}

void Reviewer::start_reviews() {
    if (!reviewing_) {
        core_.executor().spawn([this, kept = std::shared_ptr<void>{owner_}](int) { review_while_waiting(); });
        reviewing_ = true;
    }
}

// Frees grant requests by themselves. This thread only notices when no more are coming.
void Reviewer::review_while_waiting() noexcept {
    constexpr auto shortest = 20us;  // After a verdict, more may be due.
    constexpr auto longest = 8000us;
    std::array<std::string, first_gpu> warnings;
    for (auto pause = 10 * shortest;;) {
        std::this_thread::sleep_for(pause);
        pause = std::min(2 * pause, longest);
        StorageLock lock = mutex_.take();
        bool any = false;
        for (int device = 0; device < devices_.device_count(); ++device) {
            pause = devices_.space(device).budget.review(warnings[device]) ? shortest : pause;
            any |= devices_.space(device).budget.has_waiting();
        }
        devices_.for_each_gpu_space([&](GpuSpace& gpu) {
            any |= gpu.wake_if_held_up();
            any |= gpu.pass_turn();
        });
        reviewing_ = any;
        lock.unlock();
        for (std::string& warning : warnings) {
            if (!warning.empty()) {
                core_.log.write(LogLevel::warning, std::exchange(warning, {}));
            }
        }
        if (!any) {
            return;
        }
    }
}

}  // namespace rwflow::detail
