// Include this before the engine's headers. They then use the checker's atomics, locks and futexes, unchanged:
// in `rwflow::detail`, the name `std` finds the namespace below first. Such a program must not link the library.
#pragma once

#include <bit>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "engine/base/cpu.hpp"
#include "tests/models/checker.hpp"

namespace rwflow::model {

/// As large as `T`, so that records keep their layout.
template <class T>
class alignas(T) Atomic {
public:
    using Order = std::memory_order;
    static constexpr Order seq_cst = std::memory_order_seq_cst;

    Atomic(T value = {}) : cell_{make_cell(bits(value))} {}
    Atomic(const Atomic&) = delete;
    Atomic& operator=(const Atomic&) = delete;
    ~Atomic() { destroy_cell(cell_); }

    T load(Order order = seq_cst, const char* caller = __builtin_FUNCTION()) const {
        return value_of(model::load(cell_, {order, caller}));
    }
    void store(T value, Order order = seq_cst, const char* caller = __builtin_FUNCTION()) {
        model::store(cell_, bits(value), {order, caller});
    }
    T exchange(T value, Order order = seq_cst, const char* caller = __builtin_FUNCTION()) {
        return value_of(modify(cell_, {Change::Kind::exchange, bits(value)}, {order, caller}));
    }
    T fetch_add(T value, Order order = seq_cst, const char* caller = __builtin_FUNCTION()) {
        return static_cast<T>(modify(cell_, {Change::Kind::add, bits(value)}, {order, caller}));
    }
    T fetch_sub(T value, Order order = seq_cst, const char* caller = __builtin_FUNCTION()) {
        return static_cast<T>(modify(cell_, {Change::Kind::add, -bits(value)}, {order, caller}));
    }
    T fetch_and(T value, Order order = seq_cst, const char* caller = __builtin_FUNCTION()) {
        return static_cast<T>(modify(cell_, {Change::Kind::bit_and, bits(value)}, {order, caller}));
    }
    bool compare_exchange_strong(T& expected, T value, Order order, const char* caller = __builtin_FUNCTION()) {
        const auto found =
            modify(cell_, {Change::Kind::compare_exchange, bits(value), bits(expected)}, {order, caller});
        return std::exchange(expected, value_of(found)) == value_of(found);
    }
    void operator++() { fetch_add(1); }
    void operator--() { fetch_sub(1); }

    [[nodiscard]] Cell cell() const { return cell_; }

private:
    static T value_of(std::uint64_t word) {
        if constexpr (std::is_pointer_v<T>) {
            return reinterpret_cast<T>(word);
        } else {
            return static_cast<T>(word);
        }
    }
    static std::uint64_t bits(T value) {
        if constexpr (std::is_pointer_v<T>) {
            return reinterpret_cast<std::uintptr_t>(value);
        } else if constexpr (std::is_class_v<T>) {
            return std::bit_cast<std::uint32_t>(value);
        } else {
            return static_cast<std::uint64_t>(value);
        }
    }

    Cell cell_;
};

struct Mutex {
    void lock() const { model::lock(cell); }
    void unlock() const { model::unlock(cell); }

    const Cell cell = make_cell(0);
};

/// It never wakes for no reason, and no deadline ever passes.
struct ConditionVariable {
    template <class Condition>
    void wait(std::unique_lock<Mutex>& held, Condition condition) const {
        while (!condition()) {
            unlock_and_sleep(held.mutex()->cell, this);
            held.mutex()->lock();
        }
    }
    template <class Deadline, class Condition>
    void wait_until(std::unique_lock<Mutex>& held, Deadline /*deadline*/, Condition condition) const {
        wait(held, condition);
    }
    void notify_all() const { wake_all(this); }
};

}  // namespace rwflow::model

// NOLINTBEGIN(readability-identifier-naming)
namespace rwflow::detail::std {

using namespace ::std;
template <class T>
using atomic = model::Atomic<T>;
using mutex = model::Mutex;
using condition_variable = model::ConditionVariable;

}  // namespace rwflow::detail::std

#define relax ::rwflow::model::spin
// NOLINTEND(readability-identifier-naming)

#include "engine/base/thread.hpp"

namespace rwflow::detail::os {

// NOLINTBEGIN(misc-definitions-in-headers): one file includes this, and the library declares them.
void futex_wait(const std::atomic<std::uint32_t>& word, std::uint32_t expected, Deadline /*deadline*/) noexcept {
    model::sleep_if(word.cell(), expected, &word);
}

void futex_wake(const std::atomic<std::uint32_t>* word) noexcept { model::wake_all(word); }
// NOLINTEND(misc-definitions-in-headers)

}  // namespace rwflow::detail::os
