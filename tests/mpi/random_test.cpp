// Random programs on distributed buffers, against a serial model that knows nothing of ranks.
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "engine/base/fold.hpp"
#include "tests/mpi/rig.hpp"

namespace rwflow::test {
namespace {

using detail::fold;
using Word = std::uint64_t;

struct Cell {
    mpi::Distributed<Word> buffer;
    Word value = 0;  // Element i is this plus i.
    int poison = 0;  // The step that has failed.
    int commute_poison = 0;
    std::set<int> holders{};
};

int earlier(int a, int b) { return a == 0 || (b != 0 && b < a) ? b : a; }

void spread_out(View<Word> words, Word value) { std::iota(words.begin(), words.end(), value); }

Word value_in(View<const Word> words) {
    for (std::size_t index = 0; index < words.size(); index += 97) {
        if (words[index] != words[0] + index) {
            throw std::logic_error{"a buffer is torn"};
        }
    }
    return words[0];
}

class Player {
public:
    Player(RankRig& rig, unsigned seed) : rig_{rig}, random_{seed}, cells_(10) {
        for (Cell& cell : cells_) {
            renew(cell);
        }
    }

    void play(int steps) {
        for (step_ = 1; step_ <= steps; ++step_) {
            INFO("step " << step_ << " on rank " << rig_.rank);
            Cell& cell = cells_[below(cells_.size())];
            if (const std::size_t choice = below(100); choice < 80) {
                push(cell.buffer.owner());
            } else if (choice < 88) {
                rig_.ranks.clear_error(cell.buffer);
                cell = {cell.buffer, cell.value};
            } else if (choice < 91) {
                rig_.ranks.drop_copies(cell.buffer);
                cell.holders.clear();
            } else if (choice < 95) {
                renew(cell);
            } else if (choice < 99) {
                observe(cell, choice < 97);
            } else {
                wait_all();
            }
        }
        for (Cell& cell : cells_) {
            observe(cell, true);
        }
        wait_all();
        CHECK(rig_.ranks.traffic().sends == sends_);
        CHECK(rig_.ranks.traffic().receives == receives_);
    }

private:
    std::size_t below(std::size_t limit) { return random_() % limit; }

    void renew(Cell& cell) {
        const std::size_t count = below(3) == 0 ? 3000 + below(3000) : 1 + below(600);
        cell = {rig_.ranks.buffer<Word>(count, static_cast<int>(below(rig_.size)), "cell"), random_()};
        rig_.ranks.push([value = cell.value](View<Word> out) { spread_out(out, value); }, overwrite(cell.buffer));
    }

    static int see(Cell& cell) { return cell.poison = earlier(cell.poison, std::exchange(cell.commute_poison, 0)); }

    void need(Cell& cell, int rank) {
        if (rank != cell.buffer.owner() && cell.holders.insert(rank).second) {
            sends_ += rig_.rank == cell.buffer.owner() ? 1 : 0;
            receives_ += rig_.rank == rank ? 1 : 0;
        }
    }

    void push(int rank) {
        std::vector<decltype(read(cells_[0].buffer))> reads;
        std::array<std::vector<decltype(write(cells_[0].buffer))>, 3> changes;  // Writes, overwrites, commutes.
        std::vector<std::pair<Cell*, std::size_t>> changed;
        Word mixed = step_;
        int poison = 0;
        for (Cell& cell : cells_) {
            if (cell.buffer.owner() == rank && changed.size() < 2 && below(3) == 0) {
                const std::size_t kind = below(3);
                changes[kind].push_back(kind == 0   ? write(cell.buffer)
                                        : kind == 1 ? overwrite(cell.buffer)
                                                    : commute(cell.buffer));
                changed.emplace_back(&cell, kind);
                const int seen = kind == 2 ? cell.poison : see(cell);
                poison = earlier(poison, kind == 1 ? 0 : seen);
                cell.holders.clear();
            } else if (below(6) == 0) {
                reads.push_back(read(cell.buffer));
                need(cell, rank);
                poison = earlier(poison, see(cell));
                mixed = fold(mixed, cell.value);
            }
        }
        const bool fails = below(12) == 0;
        if (poison == 0 && fails) {
            unseen_.insert(poison = step_);
            failed_on_[step_] = rank;
        }
        for (const auto& [cell, kind] : changed) {
            if (poison == 0) {
                cell->value = kind == 0 ? fold(cell->value, mixed) : kind == 1 ? mixed : cell->value + mixed;
            }
            int& slot = kind == 2 ? cell->commute_poison : cell->poison;
            slot = kind == 1 ? poison : earlier(slot, poison);
        }

        using Views = std::vector<View<Word>>;
        const auto body = [fails, step = step_](const std::vector<View<const Word>>& inputs, const Views& written,
                                                const Views& replaced, const Views& summed) {
            if (fails) {
                throw std::runtime_error{"planned " + std::to_string(step)};
            }
            Word mix = step;
            std::ranges::for_each(inputs, [&](View<const Word> in) { mix = fold(mix, value_in(in)); });
            std::ranges::for_each(written, [&](View<Word> out) { spread_out(out, fold(value_in(out), mix)); });
            std::ranges::for_each(replaced, [&](View<Word> out) { spread_out(out, mix); });
            std::ranges::for_each(summed, [&](View<Word> out) { spread_out(out, value_in(out) + mix); });
        };
        const std::string name = "step " + std::to_string(step_);
        const PushOptions options{.name = name, .priority = static_cast<int>(below(3)) - 1};
        if (changed.empty()) {
            rig_.ranks.push_on(rank, options, body, reads, changes[0], changes[1], changes[2]);
        } else {
            rig_.ranks.push(options, body, reads, changes[0], changes[1], changes[2]);
        }
    }

    void expect(const std::optional<OpError>& error, int poison) {
        INFO((error ? error->what() : "no error"));
        REQUIRE(error.has_value() == (poison != 0));
        if (error) {
            REQUIRE(error->operation() == "step " + std::to_string(poison));
            REQUIRE(cause_of<mpi::RankError>(error).value().rank() == failed_on_[poison]);
            REQUIRE(
                says(error, "on rank " + std::to_string(failed_on_[poison]) + ": planned " + std::to_string(poison)));
        }
    }

    void observe(Cell& cell, bool with_data) {
        Word value = cell.value;
        for (int rank = 0; with_data && rank < rig_.size; ++rank) {
            need(cell, rank);
        }
        expect(thrown_by<OpError>([&] {
                   if (with_data) {
                       const HostGuard<Word> guard = rig_.ranks.host_read(cell.buffer);
                       value = value_in(guard);
                   } else {
                       rig_.ranks.wait(cell.buffer);
                   }
               }),
               see(cell));
        REQUIRE(value == cell.value);
        unseen_.erase(cell.poison);
    }

    void wait_all() {
        const auto error = thrown_by<OpError>([&] { rig_.ranks.wait_all(); });
        expect(error, unseen_.empty() ? 0 : *unseen_.begin());
        REQUIRE((error ? error->others() + 1 : 0) == unseen_.size());
        unseen_.clear();
    }

    RankRig& rig_;
    std::mt19937_64 random_;
    std::vector<Cell> cells_;
    int step_ = 0;
    std::set<int> unseen_;
    std::map<int, int> failed_on_;
    std::uint64_t sends_ = 0;
    std::uint64_t receives_ = 0;
};

}  // namespace

TEST_CASE("random programs with failures equal the serial model", "[random][short]") {
    const unsigned seed = random_seed();
    RankRig rig;
    Player{rig, seed}.play(1000);
}

TEST_CASE("so they do under back-pressure, a budget, and on every executor", "[random]") {
    const unsigned seed = random_seed();
    const Options tight{.workers = 1, .max_pending_ops = 8, .stall_interval = std::chrono::milliseconds{5}};
    const auto seeded = Options{.schedule = Schedule::seeded, .seed = seed + world().rank()};
    unsigned round = 0;
    for (const Options& options : {tight, Options{.schedule = Schedule::serial}, seeded}) {
        INFO("round " << ++round);
        RankRig rig{options};
        Player{rig, seed + round}.play(400);
    }
    // A serial run holds each of the ten cells or a copy, and one more that replaces it.
    RankRig rig{{.workers = 2}, {.budget_bytes = 11 * 6000 * sizeof(Word)}};
    Player{rig, seed + 4}.play(600);
}

}  // namespace rwflow::test
