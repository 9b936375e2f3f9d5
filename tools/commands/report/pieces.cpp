#include "tools/commands/report/pieces.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "engine/observe/region_words.hpp"
#include "tools/commands/run/checksum.hpp"

namespace rwflow::report {
namespace {

constexpr std::size_t max_named_pieces = 20'000'000;
constexpr double max_runs = 4e6;

/// A region of one buffer, or of the addresses of one process.
struct NamedRegion {
    std::uint64_t space;
    detail::Region region;
    friend auto operator<=>(const NamedRegion&, const NamedRegion&) = default;
};

class Cutter {
public:
    explicit Cutter(const Trace& trace) : trace_{trace}, wraps_(trace.variables.size()) {
        for (const Wrap& wrap : trace.wraps) {
            wraps_[wrap.variable] = &wrap;
        }
    }

    std::optional<Pieces> cut() {
        std::vector<Name*> names(trace_.uses.size());
        std::ranges::transform(trace_.uses, names.begin(), [&](const Use& use) { return name_of(use); });
        if (names_.empty() || runs_ > max_runs) {
            return std::nullopt;
        }
        find_stretches();
        if (!list_members()) {
            return std::nullopt;
        }
        std::size_t named = 0;
        pieces_.of_use.reserve(names.size());
        for (const Name* name : names) {
            named += pieces_.of_use.emplace_back(name != nullptr ? name->members : Range{}).count;
        }
        return named <= max_named_pieces ? std::optional{std::move(pieces_)} : std::nullopt;
    }

private:
    using Position = std::pair<std::uint64_t, std::size_t>;  // A space, and a byte in it.
    struct Name {
        Index variable;
        Range members{};
    };
    /// Adjacent bytes of one piece.
    struct Stretch {
        Position first;
        Index piece;
    };

    Name* name_of(const Use& use) {
        if (use.variable >= trace_.buffers.size() || trace_.buffers[use.variable].size_bytes == 0) {
            return nullptr;
        }
        const Wrap* wrap = wraps_[use.variable];
        NamedRegion named{wrap != nullptr ? std::uint64_t{none} + wrap->process : use.variable,
                          detail::Region::range(0, trace_.buffers[use.variable].size_bytes)};
        if (const Index place = use.region == none && wrap != nullptr ? wrap->region : use.region; place != none) {
            auto words = std::span<const std::uint64_t>{trace_.region_words}.subspan(place);
            named.region = detail::trace::take_region(words);
        }
        const auto [entry, added] = names_.try_emplace(named, Name{use.variable});
        if (added) {
            double runs = 1;
            for (const detail::Region::Axis& axis : named.region.used_axes()) {
                runs *= static_cast<double>(axis.count);
            }
            runs_ += runs;
        }
        return &entry->second;
    }

    // Each region has a random number. Their sum over the regions that cover a byte tells its piece.
    void find_stretches() {
        struct Border {
            Position position;
            std::uint64_t change;
            Index variable;
        };
        std::vector<Border> borders;
        std::uint64_t count = 0;
        for (const auto& entry : names_) {
            const std::uint64_t number = workloads::fold(1, ++count);
            entry.first.region.for_each_run([&](detail::ByteRange run) {
                borders.push_back({{entry.first.space, run.begin}, number, entry.second.variable});
                borders.push_back({{entry.first.space, run.end}, -number, entry.second.variable});
            });
        }
        std::ranges::sort(borders, {}, &Border::position);
        std::unordered_map<std::uint64_t, Index> by_sum;
        std::uint64_t sum = 0;
        for (std::size_t at = 0; at + 1 < borders.size(); ++at) {
            const Border& border = borders[at];
            sum += border.change;
            if (sum != 0 && borders[at + 1].position != border.position) {
                const auto [entry, added] = by_sum.try_emplace(sum, static_cast<Index>(pieces_.list.size()));
                if (added) {
                    pieces_.list.push_back({0, border.variable, wraps_[border.variable] != nullptr});
                }
                pieces_.list[entry->second].size_bytes += borders[at + 1].position.second - border.position.second;
                stretches_.push_back({border.position, entry->second});
            }
        }
    }

    bool list_members() {
        std::vector<const Name*> last_name(pieces_.list.size());
        std::size_t steps = 0;
        for (auto& entry : names_) {
            const std::uint64_t space = entry.first.space;
            Name& name = entry.second;
            name.members.first = static_cast<Index>(pieces_.members.size());
            entry.first.region.for_each_run([&](detail::ByteRange run) {
                for (auto at = std::ranges::lower_bound(stretches_, Position{space, run.begin}, {}, &Stretch::first);
                     at != stretches_.end() && at->first < Position{space, run.end} && ++steps <= max_named_pieces;
                     ++at) {
                    if (std::exchange(last_name[at->piece], &name) != &name) {
                        pieces_.members.push_back(at->piece);
                        ++name.members.count;
                    }
                }
            });
        }
        return steps <= max_named_pieces;
    }

    const Trace& trace_;
    std::vector<const Wrap*> wraps_;  // By variable.
    std::map<NamedRegion, Name> names_;
    double runs_ = 0;
    std::vector<Stretch> stretches_;  // In the order of their bytes.
    Pieces pieces_;
};

}  // namespace

std::optional<Pieces> cut_into_pieces(const Trace& trace) { return Cutter{trace}.cut(); }

}  // namespace rwflow::report
