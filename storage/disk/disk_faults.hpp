// Which reads and writes of the disk are made to fail.
#pragma once

#include <atomic>
#include <cstdint>
#include <rwflow/faults.hpp>

namespace rwflow::detail {

enum class DiskFault : std::uint8_t { none, full, io_error, short_read };

/// A storage has one, made from the engine's `options.faults`, and gives it to its spill file and to each data file.
/// Each call of their `read` or `write` counts once. Any thread may use it.
class DiskFaults {
public:
    /// `faults` must outlive this.
    explicit DiskFaults(const Faults& faults) noexcept : faults_{faults} {}

    [[nodiscard]] DiskFault next_read() noexcept {
        const std::uint64_t number = reads_.fetch_add(1, std::memory_order_relaxed) + 1;
        if (hits(faults_.read_error, number)) {
            return DiskFault::io_error;
        }
        return hits(faults_.short_read, number) ? DiskFault::short_read : DiskFault::none;
    }
    [[nodiscard]] DiskFault next_write() noexcept {
        const std::uint64_t number = writes_.fetch_add(1, std::memory_order_relaxed) + 1;
        if (hits(faults_.write_error, number)) {
            return DiskFault::io_error;
        }
        return hits(faults_.disk_full, number) ? DiskFault::full : DiskFault::none;
    }

    [[nodiscard]] std::uint64_t reads() const noexcept { return reads_.load(std::memory_order_relaxed); }
    [[nodiscard]] std::uint64_t writes() const noexcept { return writes_.load(std::memory_order_relaxed); }

private:
    [[nodiscard]] bool hits(std::uint64_t first, std::uint64_t number) const noexcept {
        return first != 0 && number >= first && number - first < faults_.disk_failures;
    }

    const Faults& faults_;
    std::atomic<std::uint64_t> reads_{0};
    std::atomic<std::uint64_t> writes_{0};
};

}  // namespace rwflow::detail
