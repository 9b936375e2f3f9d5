// Random programs that mix launches with pushes, waits and failures, against a model that has no engine.
#include <array>
#include <random>
#include <set>

#include "engine/base/fold.hpp"
#include "tests/support/executors.hpp"

namespace rwflow::test {
namespace {

using detail::fold;
using Word = std::uint64_t;

// A cell is a bare variable, or one word of a buffer. The temporaries come last, and have one cell each.
constexpr std::size_t bare_cells = 6;
constexpr std::size_t lasting_buffers = 2;
constexpr std::size_t buffer_words = 4;
constexpr std::size_t lasting_cells = bare_cells + lasting_buffers * buffer_words;
constexpr std::size_t most_temporaries = 6;

struct Touch {
    std::size_t first = 0;  // Cells.
    std::size_t count = 1;
    AccessMode mode = AccessMode::read;
};

struct Op {
    enum class Way : std::uint8_t { plain, slow, async, blocking, counted };

    Word id = 0;
    std::vector<Touch> touches;  // No two share a cell.
    Way way = Way::plain;
    bool flaky = false;
    bool always = false;

    [[nodiscard]] bool fails(Word launch) const { return flaky && fold(id, launch) % 3 == 0; }
    [[nodiscard]] std::string message(Word launch) const { return std::to_string(id) + '/' + std::to_string(launch); }

    /// `words` has the first word of each touch.
    void compute(Word launch, const std::vector<Word*>& words) const {
        Word hash = fold(id, launch);
        for (std::size_t index = 0; index < touches.size(); ++index) {
            for (std::size_t at = 0; touches[index].mode != AccessMode::overwrite && at < touches[index].count; ++at) {
                hash = fold(hash, words[index][at]);
            }
        }
        for (std::size_t index = 0; index < touches.size(); ++index) {
            for (std::size_t at = 0; touches[index].mode != AccessMode::read && at < touches[index].count; ++at) {
                words[index][at] = fold(hash, touches[index].first + at);
            }
        }
    }
};

struct Model {
    static constexpr std::size_t healthy = SIZE_MAX;
    static constexpr std::size_t cells = lasting_cells + most_temporaries;

    Model() { poison.fill(healthy); }

    void run(const Op& op, Word launch) {
        std::size_t cause = healthy;
        std::vector<Word*> words;
        for (const Touch& touch : op.touches) {
            words.push_back(&values[touch.first]);
            for (std::size_t at = 0; touch.mode != AccessMode::overwrite && !op.always && at < touch.count; ++at) {
                cause = std::min(cause, poison[touch.first + at]);
            }
        }
        skipped += cause != healthy ? 1 : 0;
        if (cause == healthy && op.fails(launch)) {
            unseen.insert(cause = messages.size());
            messages.push_back(op.message(launch));
        } else if (cause == healthy) {
            op.compute(launch, words);
            ++ran;
        }
        for (const Touch& touch : op.touches) {
            for (std::size_t cell = touch.first; touch.mode != AccessMode::read && cell < touch.first + touch.count;
                 ++cell) {
                poison[cell] = touch.mode == AccessMode::overwrite ? cause : std::min(cause, poison[cell]);
                ++versions[cell];
            }
        }
    }

    std::array<Word, cells> values{};
    std::array<Word, cells> versions{};
    std::array<std::size_t, cells> poison{};
    std::vector<std::string> messages;  // Of the causes, in push order.
    std::set<std::size_t> unseen;
    std::size_t ran = 0;
    std::size_t skipped = 0;
};

std::string cause_of(const std::optional<OpError>& error) {
    return error ? message_of<std::runtime_error>([&] { std::rethrow_exception(error->cause()); }) : "none";
}

class Player {
public:
    Player(const Options& options, unsigned seed)
        : random_{seed}, engine_{options}, storage_{engine_, {.budget_bytes = seed % 5 == 0 ? 1U << 20 : 0}} {
        while (vars_.size() < bare_cells) {
            vars_.push_back(engine_.var());
        }
        while (buffers_.size() < lasting_buffers) {
            buffers_.push_back(storage_.buffer<Word>(buffer_words));
            storage_.push([](View<Word> out) { std::ranges::fill(out, 0); }, overwrite(buffers_.back()));
        }
    }

    void play() {
        const std::array replays{make_replay(), make_replay()};
        std::array<Word, 2> launches{};
        const auto launch = [&](std::size_t which) {
            const auto& [replay, ops] = replays[which];
            replay.launch();
            for (const Op& op : ops) {
                model.run(op, launches[which]);
            }
            ++launches[which];
        };
        for (std::size_t round = 0; round < 4; ++round) {  // A replay is compiled once all its bodies have been called.
            launch(round % 2);
            check_unseen();
            heal();
        }
        for (int step = 0; step < 60; ++step) {
            if (const std::size_t choice = below(20); choice < 8) {
                launch(choice % 2);
            } else if (choice < 13) {
                const Op op = make_op(false, 0);
                push(op);
                model.run(op, 0);
            } else if (choice < 16) {
                check(below(lasting_cells));
            } else if (choice < 19) {
                heal();
            } else {
                check_unseen();
            }
        }
        check_unseen();
        for (std::size_t cell = 0; cell < lasting_cells; ++cell) {
            check(cell);
        }
        REQUIRE(engine_.counters().failed == model.messages.size());
        for (const auto& [replay, ops] : replays) {
            temporaries += replay.statistics().temporaries;
        }
    }

    Model model;
    std::size_t temporaries = 0;

private:
    std::size_t below(std::size_t limit) { return random_() % limit; }

    Op make_op(bool captured, std::size_t live_temporaries) {
        Op op{.id = ++last_id_, .touches = {}, .flaky = below(25) == 0, .always = below(12) == 0};
        op.way = below(4) == 0 ? Op::Way::slow : below(10) == 0 ? static_cast<Op::Way>(2 + below(3)) : Op::Way::plain;
        const auto mode = [&] { return static_cast<AccessMode>(below(2) == 0 ? 0 : 1 + below(captured ? 3 : 2)); };
        if (below(8) != 0) {
            op.touches.push_back({below(bare_cells / 2), 1, mode()});
        }
        if (below(3) == 0) {
            op.touches.push_back({bare_cells / 2 + below(bare_cells / 2), 1, mode()});
        }
        if (below(3) == 0) {
            const std::size_t first = below(2) == 0 ? 0 : below(buffer_words);
            op.touches.push_back(
                {bare_cells + below(lasting_buffers) * buffer_words + first, buffer_words - first, mode()});
        }
        if (live_temporaries != 0 && !op.always && below(2) == 0) {
            const std::size_t age = below(std::min<std::size_t>(live_temporaries, 2));
            op.touches.push_back({lasting_cells + live_temporaries - 1 - age, 1, static_cast<AccessMode>(below(2))});
        }
        return op;
    }

    std::pair<Replay, std::vector<Op>> make_replay() {
        std::vector<Op> ops;
        const auto pushes = [&] {
            for (std::size_t left = 1 + below(40); left != 0; --left) {
                const std::size_t live = buffers_.size() - lasting_buffers;
                ops.push_back(make_op(true, live));
                if (live < most_temporaries && below(4) == 0) {
                    buffers_.push_back(storage_.buffer<Word>(1 + below(40)));
                    ops.back().touches.push_back({lasting_cells + live, 1, AccessMode::overwrite});
                }
                push(ops.back());
            }
            buffers_.resize(lasting_buffers);
        };
        return {capture(engine_, pushes, {.branches = static_cast<int>(below(3))}), ops};
    }

    Buffer<Word> part(std::size_t cell, std::size_t count) const {
        return cell >= lasting_cells
                   ? buffers_[lasting_buffers + cell - lasting_cells]
                   : buffers_[(cell - bare_cells) / buffer_words].slice((cell - bare_cells) % buffer_words, count);
    }

    void push(const Op& op) {
        std::vector<Access> bare;
        std::vector<detail::ViewAccess<Word>> parts;
        for (const Touch& touch : op.touches) {
            if (touch.first < bare_cells) {
                bare.emplace_back(vars_[touch.first], touch.mode);
            } else {
                parts.push_back(write(part(touch.first, touch.count)));
                parts.back().mode = touch.mode;
            }
        }
        const auto body = [this, op](Context& context, const std::vector<View<Word>>& views) {
            if (op.fails(context.launch())) {
                throw std::runtime_error{op.message(context.launch())};
            }
            for (const auto end = std::chrono::steady_clock::now() + 10us;
                 op.way == Op::Way::slow && std::chrono::steady_clock::now() < end;) {
            }
            std::vector<Word*> words;
            words.reserve(op.touches.size());
            for (auto view = views.begin(); const Touch& touch : op.touches) {
                words.push_back(touch.first < bare_cells ? &values_[touch.first] : view++->data());
            }
            op.compute(context.launch(), words);
        };
        const PushOptions options{.priority = static_cast<int>(op.id % 7 == 0),
                                  .resources = op.way == Op::Way::counted ? ResourceList{unit_} : ResourceList{},
                                  .lane = op.way == Op::Way::blocking ? Lane::blocking : Lane::compute,
                                  .always = op.always};
        const auto later = [body](Context& context, Completion done, const std::vector<View<Word>>& views) {
            body(context, views);
            done.finish();
        };
        const bool async = op.way == Op::Way::async;
        if (parts.empty() && async) {
            engine_.push_async([later](Context& context, Completion done) { later(context, std::move(done), {}); },
                               bare, options);
        } else if (parts.empty()) {
            engine_.push([body](Context& context) { body(context, {}); }, bare, options);
        } else {
            bare.resize(2, read(constant_));
            async ? storage_.push_async(options, later, parts, bare[0], bare[1])
                  : storage_.push(options, body, parts, bare[0], bare[1]);
        }
    }

    void check(std::size_t cell) {
        CAPTURE(cell);
        Word value = 0;
        const auto error = caught([&] {
            cell < bare_cells ? engine_.wait(vars_[cell]) : void();
            value = cell < bare_cells ? values_[cell] : storage_.host_read(part(cell, 1))[0];
        });
        const std::size_t cause = model.poison[cell];
        REQUIRE(cause_of(error) == (cause != Model::healthy ? model.messages[cause] : "none"));
        REQUIRE((error || value == model.values[cell]));
        REQUIRE((cell >= bare_cells || vars_[cell].version() == model.versions[cell]));
        model.unseen.erase(cause);
    }

    void heal() {
        for (const Var& var : vars_) {
            engine_.clear_error(var);
        }
        for (const Buffer<Word>& buffer : buffers_) {
            storage_.clear_error(buffer);
        }
        model.poison.fill(Model::healthy);
    }

    void check_unseen() {
        const auto error = caught([&] { engine_.wait_all(); });
        REQUIRE(cause_of(error) == (model.unseen.empty() ? "none" : model.messages[*model.unseen.begin()]));
        REQUIRE((error ? 1 + error->others() : 0) == model.unseen.size());
        model.unseen.clear();
    }

    std::mt19937 random_;
    Word last_id_ = 0;
    std::array<Word, bare_cells> values_{};
    Engine engine_;
    Storage storage_;
    Resource unit_ = engine_.resource(1);
    Var constant_ = engine_.var();
    std::vector<Var> vars_;
    std::vector<Buffer<Word>> buffers_;
};

}  // namespace

TEST_CASE("random programs with launches and failures equal the serial model", "[random]") {
    ON_EVERY_EXECUTOR(options);
    std::size_t ran = 0, skipped = 0, failed = 0, temporaries = 0;
    for (unsigned round = 0; round < 30; ++round) {
        const unsigned seed = 30 * random_seed() + round;
        CAPTURE(seed);
        Player player{options, seed};
        player.play();
        ran += player.model.ran;
        skipped += player.model.skipped;
        failed += player.model.messages.size();
        temporaries += player.temporaries;
    }
    CHECK((ran > 3000 && skipped > 300 && failed > 30 && temporaries > 60));
}

}  // namespace rwflow::test
