// Note [Adversarial orders]
// A missing access shows when the earlier operation of a pair runs after the later one. A random walk seldom gets
// there if much lies between them. So nothing runs until a wait or back-pressure needs it, and then in an order that
// reverses many pairs at once. No one order reverses all, so the seed chooses among tactics as well as within one.
//
// A seed's order is promised to be the same everywhere: it must not depend on an address, a path, a clock or a hash
// of the standard library.
#include <algorithm>
#include <bit>
#include <map>
#include <memory_resource>
#include <set>
#include <tuple>
#include <vector>

#include "engine/base/fold.hpp"
#include "engine/determinism/picker.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail {
namespace {

enum class Tactic : std::uint8_t {
    on_demand,       // Only what the wait needs, and each of those right before its first consumer.
    unneeded_first,  // The same, but after all that the wait does not need.
    newest_first,
    by_site,      // All operations from one line of the program are held back together,
    by_variable,  // or all that write one variable, or one part of it.
    interleaved,  // At random, and sometimes inside a push.
};

constexpr std::array tactics{Tactic::unneeded_first, Tactic::on_demand, Tactic::newest_first, Tactic::on_demand,
                             Tactic::by_site,        Tactic::on_demand, Tactic::by_variable,  Tactic::interleaved};

class SeededPicker final : public Picker {
public:
    explicit SeededPicker(std::uint64_t seed)
        : salt_{fold(seed, 0)}, tactic_{tactics.at(seed % tactics.size())}, pure_{seed == 1 || seed == 2} {}

    void add(Operation& ready) override {
        const auto demanded = demanded_.find(ready.seq);
        const Rank rank = demanded != demanded_.end() ? demanded->second : own_rank(ready);
        ready_.emplace(ready.seq, Entry{&ready, rank, clock_});
        ranked_.insert(rank);
        newest_ = std::max(newest_, ready.seq);
    }
    [[nodiscard]] bool empty() const noexcept override { return ready_.empty(); }

    Operation& take() noexcept override {
        const std::uint64_t best = std::get<2>(*ranked_.begin());
        // A body that keeps pushing itself must not starve what would stop it.
        const bool starves = best > newest_at_take_ && ++fresh_takes_ % tuning::fairness_period == 0;
        const Operation& candidate = *ready_.find(best)->second.operation;
        const bool oldest = std::exchange(oldest_is_next_, false) || stalled_ || overdue() ||
                            (starves && candidate.origin != candidate.seq);
        return remove(oldest ? ready_.begin() : ready_.find(best));
    }

    Operation* take_dependency(const Operation& step) noexcept override {
        if (empty()) {
            return nullptr;
        }
        auto entry = ready_.find(std::get<2>(*ranked_.begin()));
        auto newer = ready_.end();
        for (std::size_t count = 0; !leads_to(*entry->second.operation, step); ++count) {
            if (count == tuning::help_candidates || newer == ready_.begin()) {
                return nullptr;
            }
            entry = --newer;
        }
        return &remove(entry);
    }

    bool lets_host_go_on(Executor::Call call, const std::string& /*event*/) noexcept override {
        if (call == Executor::Call::wait || empty()) {
            return true;
        }
        if (call == Executor::Call::refused_push) {  // One operation for each, so that retrying gets on.
            return std::exchange(ran_for_refusal_, !ran_for_refusal_);
        }
        ++clock_;
        oldest_is_next_ = several_callers_ && hash(clock_, 2) % 4 == 0;
        return !oldest_is_next_ && !stalled_ && !overdue() &&
               (tactic_ != Tactic::interleaved || hash(clock_, 1) % 4 != 0);
    }

    void note_wait(Graph& graph, Operation& step) override {
        if (tactic_ != Tactic::on_demand && tactic_ != Tactic::unneeded_first) {
            return;
        }
        nodes_.clear();
        nodes_.reserve(std::bit_ceil(graph.records.live().size() + 1));
        nodes_.push_back(&step);
        graph.mark_ancestors(step, &nodes_);
        list_edges(graph);
        ++waits_;
        demand_depth_first();
    }
    void note_waits_ended() noexcept override { demanded_.clear(); }
    void note_stall() override { stalled_ = true; }
    void note_second_caller() noexcept override { several_callers_ = true; }

private:
    /// The least runs first. The last part is `seq`.
    using Rank = std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>;
    struct Entry {
        Operation* operation;
        Rank rank;
        std::uint64_t since;
    };
    using Ready = std::pmr::map<std::uint64_t, Entry>;
    /// Indexes of `nodes_`, around what decides which predecessor is visited first.
    using Edge = std::tuple<std::size_t, std::uint64_t, std::size_t>;

    [[nodiscard]] std::uint64_t hash(std::uint64_t first, std::uint64_t second = 0) const noexcept {
        return fold(fold(salt_, first), second);
    }
    [[nodiscard]] bool overdue() const noexcept {
        return clock_ - ready_.begin()->second.since > tuning::seeded_longest_hold;
    }

    // Lines count in the order in which they turn up, so that an edit elsewhere in the file changes nothing.
    std::uint64_t site_of(const Operation& operation) {
        std::uint64_t site = sites_.emplace(operation.line, sites_.size()).first->second;
        for (const char letter : operation.name()) {
            site = letter >= '0' && letter <= '9' ? site : fold(site, static_cast<unsigned char>(letter));
        }
        return site;
    }

    static std::size_t offset_of(Use use) noexcept { return use.bytes().begin - use.variable().extent().begin; }

    Rank own_rank(const Operation& operation) {
        const std::uint64_t seq = operation.seq;
        const auto uses = operation.uses();
        const auto written = std::ranges::find_if(uses, &Use::writes);
        switch (tactic_) {
            case Tactic::on_demand:
                return {UINT64_MAX, ~seq, seq};
            case Tactic::newest_first:  // But for a few, which come last.
                return {!pure_ && hash(seq) % 8 == 0 ? 1 : 0, ~seq, seq};
            case Tactic::by_site:
                return {hash(site_of(operation)), hash(0, 2) % 2 == 0 ? ~seq : hash(seq), seq};
            case Tactic::by_variable:
                return {written != uses.end() ? hash(written->variable().id, offset_of(*written)) : hash(seq, 3), ~seq,
                        seq};
            case Tactic::unneeded_first:
            case Tactic::interleaved:
                break;
        }
        return {0, hash(seq), seq};
    }

    // `nodes_` is newest first.
    void list_edges(const Graph& graph) {
        edges_.clear();
        for (std::size_t index = 1; index < nodes_.size(); ++index) {
            const Operation& from = *nodes_[index];
            from.for_each_successor(from.successor_count(), [&](std::span<Operation* const> successors) {
                for (const Operation* to : successors) {
                    if (graph.is_marked(*to)) {
                        const auto found = std::ranges::lower_bound(nodes_, to->seq, std::greater{}, &Operation::seq);
                        edges_.emplace_back(found - nodes_.begin(), pure_ ? 0 : hash(from.seq, to->seq), index);
                    }
                }
            });
        }
        std::ranges::sort(edges_);
    }

    // Each operation gets its turn when the search leaves it: after all that it needs, and nothing else.
    void demand_depth_first() {
        const auto first_edge = [&](std::size_t node) {
            return static_cast<std::size_t>(std::ranges::lower_bound(edges_, Edge{node, 0, 0}) - edges_.begin());
        };
        visited_.assign(nodes_.size(), false);
        path_.assign(1, {0, 0});
        for (std::uint64_t turn = 0; !path_.empty();) {
            const auto [node, edge] = path_.back();
            if (edge == edges_.size() || std::get<0>(edges_[edge]) != node) {
                demand(*nodes_[node], turn++);
                path_.pop_back();
                continue;
            }
            ++path_.back().second;
            if (const std::size_t next = std::get<2>(edges_[edge]); !visited_[next]) {
                visited_[next] = true;
                path_.emplace_back(next, first_edge(next));
            }
        }
    }

    // The latest wait comes first, so that waits inside bodies end before more of them begin.
    void demand(const Operation& operation, std::uint64_t turn) {
        const Rank rank{UINT64_MAX - waits_, turn, operation.seq};
        if (const auto entry = ready_.find(operation.seq); entry != ready_.end()) {
            ranked_.erase(std::exchange(entry->second.rank, rank));
            ranked_.insert(rank);
        } else if (operation.kind == Kind::body) {
            demanded_[operation.seq] = rank;
        }
    }

    Operation& remove(Ready::iterator entry) noexcept {
        Operation& operation = *entry->second.operation;
        ranked_.erase(entry->second.rank);
        demanded_.erase(entry->first);
        ready_.erase(entry);
        newest_at_take_ = newest_;
        ++clock_;
        return operation;
    }

    const std::uint64_t salt_;
    const Tactic tactic_;
    const bool pure_;  // Always the newest first, where other seeds draw lots.

    std::pmr::unsynchronized_pool_resource memory_;
    Ready ready_{&memory_};  // By `seq`.
    std::pmr::set<Rank> ranked_{&memory_};
    std::pmr::map<std::uint64_t, Rank> demanded_{&memory_};  // For those that are not ready yet.
    std::map<int, std::uint64_t> sites_;

    std::uint64_t clock_ = 0;  // Pushes and starts.
    std::uint64_t waits_ = 0;
    std::uint64_t newest_ = 0;
    std::uint64_t newest_at_take_ = 0;
    std::uint64_t fresh_takes_ = 0;
    bool ran_for_refusal_ = false;
    bool stalled_ = false;
    bool several_callers_ = false;
    bool oldest_is_next_ = false;  // Then nothing is held back any more: each further stall would cost a second.

    // Kept between waits only for their memory.
    std::vector<Operation*> nodes_;
    std::vector<Edge> edges_;
    std::vector<bool> visited_;
    std::vector<std::pair<std::size_t, std::size_t>> path_;
};

}  // namespace

std::unique_ptr<Picker> make_seeded_picker(std::uint64_t seed) { return std::make_unique<SeededPicker>(seed); }

}  // namespace rwflow::detail
