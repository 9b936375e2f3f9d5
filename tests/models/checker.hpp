// Runs a few threads in every interleaving, and lets each load read every store that its memory order allows.
//
// Note [The memory model]
// An atomic keeps all its stores. A thread has a view: for each atomic the oldest store that it may still read,
// and for each thread how much of that one's past happens before. A release attaches the view to its store, a
// read-modify-write passes on what was attached, and an acquire takes it over. A seq_cst load also reads nothing
// older than what a seq_cst access has seen of that atomic. It is no fence for others, as in the language.
//
// Stores take effect in the order in which they run, and no load reads a store that has yet to run.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rwflow::model {

inline constexpr std::size_t max_threads = 4;

/// One small program. It is made afresh for each run, and must do the same whenever it reads the same.
class Scenario {
public:
    virtual ~Scenario() = default;
    virtual void run(int thread) = 0;
    /// Called when no thread can go on. `all_returned` is false if some sleep for ever.
    virtual void check(bool all_returned) = 0;
    /// Whether the last thread runs until it first sleeps before the others start.
    [[nodiscard]] virtual bool last_starts_alone() const { return false; }
};

/// Breaks the atomic accesses that one function makes.
struct Damage {
    enum class Kind : std::uint8_t {
        relaxed,
        not_seq_cst,  // Only acquire and release.
        split,        // A read-modify-write becomes a load and a store.
    };
    std::string_view function{};
    Kind kind = Kind::relaxed;
};

struct Result {
    std::size_t states = 0;
    std::string failure;  // Empty if there is none.
    std::string trace;    // The steps that led to it.
};

Result explore(int threads, const std::function<std::unique_ptr<Scenario>()>& make, Damage damage);

/// Fails the run unless `condition` holds.
void expect(bool condition, const char* failure);

/// Stands for ordinary memory. Two accesses, one of them a write, fail the run unless one happens before the other.
class Plain {
public:
    void read();
    void write();

private:
    std::array<std::uint8_t, max_threads> read_at_{};
    std::array<std::uint8_t, max_threads> written_at_{};
};

// What the imitations in primitives.hpp are made of.
using Cell = std::uint8_t;
struct Site {
    std::memory_order order;
    const char* function;
};
struct Change {
    enum class Kind : std::uint8_t { exchange, add, bit_and, compare_exchange };
    Kind kind;
    std::uint64_t operand;
    std::uint64_t expected = 0;
};

Cell make_cell(std::uint64_t value);
void destroy_cell(Cell cell);
std::uint64_t load(Cell cell, Site site);
void store(Cell cell, std::uint64_t value, Site site);
/// Returns the former value.
std::uint64_t modify(Cell cell, Change change, Site site);
void lock(Cell cell);
void unlock(Cell cell);
/// One turn of a spin loop: the thread's last load is not repeated until it can read another value.
void spin();
/// Sleeps on `address` if the last store to `cell` was of `expected`.
void sleep_if(Cell cell, std::uint64_t expected, const void* address);
void unlock_and_sleep(Cell cell, const void* address);
void wake_all(const void* address);

}  // namespace rwflow::model
