// That a run on buffers notices bad memory, which a correct storage never lets one see from outside.
#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "tests/support/catch.hpp"
#include "tools/commands/run/analysis.hpp"
#include "tools/commands/run/execution.hpp"
#include "tools/commands/run/lifetimes.hpp"
#include "tools/commands/run/stamps.hpp"

using namespace rwflow;
using namespace rwflow::workloads;

namespace {

constexpr std::size_t block_bytes = std::size_t{256} << 10;

/// Hands out its blocks at the given offsets of one arena, free or not.
class ScriptedMemory final : public MemoryResource {
public:
    explicit ScriptedMemory(std::vector<std::size_t> offsets_bytes) : offsets_bytes_{std::move(offsets_bytes)} {}

    void* allocate(std::size_t /*size_bytes*/, std::size_t /*alignment_bytes*/) override {
        return &arena_[offsets_bytes_.at(next_++)];
    }
    void release(void* /*block*/, std::size_t /*size_bytes*/, std::size_t /*alignment_bytes*/) noexcept override {}

private:
    alignas(4096) std::array<std::byte, 3 * block_bytes> arena_{};
    std::vector<std::size_t> offsets_bytes_;
    std::size_t next_ = 0;
};

Plan plan_of(std::vector<PlannedOp> ops) {
    Plan plan;
    plan.ops = std::move(ops);
    plan.seconds.resize(plan.ops.size());
    plan.variables = {"a", "b", "c"};
    plan.sizes_bytes.assign(plan.variables.size(), block_bytes);
    plan.predecessors = dependencies(plan.ops, plan.variables.size());
    return plan;
}

std::string mismatch_with(const Plan& plan, std::vector<std::size_t> offsets_bytes) {
    Engine engine{Options{.schedule = Schedule::serial}};
    Storage storage{engine, {.resource = std::make_shared<ScriptedMemory>(std::move(offsets_bytes)), .pooled = false}};
    return execute(engine, storage, plan, analyse(plan.predecessors, plan.seconds).ranking, [](Index) {}).mismatch;
}

}  // namespace

TEST_CASE("a block that is reused before its last reader differs from serial execution", "[run]") {
    const Plan plan = plan_of({{"make a", 0, {}, {0}}, {"make b", 1, {}, {1}}, {"use a", 2, {0}, {2}}});
    CHECK(mismatch_with(plan, {0, block_bytes, block_bytes}).empty());
    CHECK(contains(mismatch_with(plan, {0, 0, 2 * block_bytes}), "\"use a\""));
    CHECK(contains(mismatch_with(plan, {0, block_bytes / 2 + 64, 2 * block_bytes}), "\"use a\""));
}

TEST_CASE("a block that two buffers of one operation share differs from serial execution", "[run]") {
    const Plan plan = plan_of({{"split", 0, {0}, {1, 2}}});
    CHECK(mismatch_with(plan, {0, block_bytes, 2 * block_bytes}).empty());
    CHECK(contains(mismatch_with(plan, {0, 0, block_bytes}), "\"split\""));
    CHECK(contains(mismatch_with(plan, {0, block_bytes, block_bytes}), "\"split\""));
}

TEST_CASE("a stamp stays within its buffer, and is read back", "[run]") {
    const std::size_t size_bytes = GENERATE(1U, 7U, 8U, 15U, 16U, 65U, 4097U, 200'001U);
    constexpr std::uint64_t checksum = 0x0123456789abcdef;
    constexpr std::size_t guard_bytes = 8;
    std::vector<std::byte> memory(size_bytes + guard_bytes);
    const std::span<std::byte> bytes{memory.data(), size_bytes};
    stamp(bytes, checksum);
    CHECK(read_stamp(bytes) == kept_in(size_bytes, checksum));
    CHECK(std::count(memory.end() - guard_bytes, memory.end(), std::byte{0}) == guard_bytes);

    bytes[size_bytes < 8 ? 0 : size_bytes / 8 * 8 - 1] ^= std::byte{1};
    CHECK(read_stamp(bytes) != kept_in(size_bytes, checksum));
}

TEST_CASE("a buffer lives from its first user to its last", "[run]") {
    const Plan plan = plan_of({{"first", 0, {0}, {1}}, {"second", 1, {1}, {2}}, {"third", 2, {0}, {}}});
    std::vector<std::pair<std::uint64_t, std::uint64_t>> spans;
    for (const Lifetime& lifetime : lifetimes_of(plan)) {
        spans.emplace_back(lifetime.lower, lifetime.upper);
    }
    CHECK(spans == decltype(spans){{0, 3}, {0, 2}, {1, 2}});
    CHECK(serial_peak(plan).size_bytes == 3 * block_bytes);
    CHECK(serial_peak(plan).op == 1);
}
