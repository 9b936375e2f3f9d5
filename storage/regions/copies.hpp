// Which devices hold the current version of each byte of a buffer.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <rwflow/device.hpp>
#include <utility>

#include "engine/base/region.hpp"

namespace rwflow::detail {

/// One bit for each device. None: the bytes have not been written.
using DeviceSet = std::uint64_t;
constexpr DeviceSet only(int device) noexcept { return DeviceSet{1} << device; }
/// The last two bits are places that run no operation: the spill file, and the owner of Note [Segments].
inline constexpr int spill_place = 62;
inline constexpr int base_place = 63;
constexpr bool is_disk(int place) noexcept { return place >= spill_place; }
constexpr bool is_gpu(int place) noexcept { return place >= first_gpu && !is_disk(place); }
inline constexpr DeviceSet not_gpus = (only(first_gpu) - 1) | only(spill_place) | only(base_place);

/// Only `everywhere` is thread-safe. The class has no destructor: `reset` it at the end.
class Copies {
public:
    struct Run {
        ByteRange range;
        DeviceSet devices;
    };

    void reset(std::size_t size_bytes, DeviceSet devices) noexcept {
        size_bytes_ = size_bytes;
        delete std::exchange(runs_, nullptr);
        everywhere_.store(devices, std::memory_order_release);
    }

    /// The devices of every byte; none if they differ. Acquire: it shows the copy that made it so.
    [[nodiscard]] DeviceSet everywhere() const noexcept { return everywhere_.load(std::memory_order_acquire); }

    [[nodiscard]] bool is_uniform() const noexcept { return runs_ == nullptr; }
    /// For a writer of the whole buffer, while all bytes are alike. It needs no lock.
    void set_everywhere(DeviceSet devices) noexcept { everywhere_.store(devices, std::memory_order_release); }

    /// The first part of `range` that is on none of `devices`.
    [[nodiscard]] std::optional<Run> first_missing(ByteRange range, DeviceSet devices) const noexcept {
        if (range.begin == range.end) {
            return std::nullopt;
        }
        if (runs_ == nullptr) {
            return (everywhere() & devices) == 0 ? std::optional{Run{range, everywhere()}} : std::nullopt;
        }
        for (auto run = std::prev(runs_->upper_bound(range.begin)); run != runs_->end() && run->first < range.end;
             ++run) {
            if ((run->second & devices) == 0) {
                const std::size_t end = std::next(run) != runs_->end() ? std::next(run)->first : size_bytes_;
                return Run{{std::max(run->first, range.begin), std::min(end, range.end)}, run->second};
            }
        }
        return std::nullopt;
    }

    /// Replaces the devices of each byte in `range` by `changed(devices)`.
    template <class Change>
    void change(ByteRange range, Change&& changed) {
        if (range.begin == range.end) {
            return;
        }
        if (runs_ == nullptr && range.end - range.begin == size_bytes_) {
            reset(size_bytes_, changed(everywhere()));
            return;
        }
        if (runs_ == nullptr) {
            runs_ = new Runs{{0, everywhere()}};
            everywhere_.store(0, std::memory_order_relaxed);
        }
        const auto last = range.end < size_bytes_ ? cut(range.end) : runs_->end();
        auto run = cut(range.begin);
        while (run != last) {
            run->second = changed(run->second);
            run = join_previous(run);
        }
        if (run != runs_->end()) {
            join_previous(run);
        }
        if (runs_->size() == 1) {
            reset(size_bytes_, runs_->begin()->second);
        }
    }

private:
    using Runs = std::map<std::size_t, DeviceSet>;

    Runs::iterator cut(std::size_t offset) {
        return runs_->try_emplace(offset, std::prev(runs_->upper_bound(offset))->second).first;
    }
    // Returns the run after `run`.
    Runs::iterator join_previous(Runs::iterator run) noexcept {
        return run != runs_->begin() && std::prev(run)->second == run->second ? runs_->erase(run) : std::next(run);
    }

    std::atomic<DeviceSet> everywhere_{0};
    std::size_t size_bytes_ = 0;
    Runs* runs_ = nullptr;  // By their first byte. Null while all bytes are alike.
};

}  // namespace rwflow::detail
