// Regions and their index, against sets of bytes.
#include <bitset>
#include <deque>
#include <list>
#include <random>
#include <set>

#include "engine/base/region_index.hpp"
#include "engine/graph/precedence.hpp"
#include "tests/support/catch.hpp"

namespace {

using rwflow::detail::ByteRange;
using rwflow::detail::Region;
using rwflow::detail::RegionIndex;
using ByteSet = std::bitset<4096>;

struct DrawnView {
    Region region;
    ByteSet bytes;
};

ByteSet set_of(const Region& region) {
    ByteSet bytes;
    region.for_each_run([&](ByteRange run) {
        for (std::size_t at = run.begin; at < run.end; ++at) {
            bytes.set(at);
        }
    });
    return bytes;
}

// A box of a 6 x 6 x 8 grid, or a view with any strides.
DrawnView draw_view(std::mt19937& random, bool of_grid) {
    std::vector<Region::Dimension> view;
    std::size_t first = of_grid ? 3 : 1000 + random() % 60;
    for (const auto& [stride, extent] : {std::pair{48, 6U}, {8, 6U}, {1, 8U}}) {
        if (of_grid) {
            const std::size_t start = random() % extent;
            first += start * stride;
            view.push_back({stride, 1 + random() % (extent - start)});
        } else if (random() % 4 != 0) {
            view.push_back({static_cast<int>(random() % 60) - 20, 1 + random() % 12});
        }
    }
    const std::size_t element_bytes = of_grid ? 1 : 1 + random() % 4;
    ByteSet bytes;
    for (std::size_t at = 0; at < element_bytes; ++at) {
        bytes.set(first + at);
    }
    for (const auto [stride, extent] : view) {
        const ByteSet row = bytes;
        for (std::size_t step = 1; step < extent; ++step) {
            bytes |= stride < 0 ? row >> step * -stride : row << step * stride;
        }
    }
    return {Region::box(first, element_bytes, view), bytes};
}

Region matrix_box(std::size_t row, std::size_t rows, std::size_t column, std::size_t columns) {
    constexpr std::ptrdiff_t stride = 8 * 5000;
    return Region::box(24 + row * stride + 8 * column, 8,
                       std::array{Region::Dimension{stride, rows}, Region::Dimension{8, columns}});
}

}  // namespace

TEST_CASE("overlapping, covering and subtracting regions are exact to the byte", "[regions]") {
    const bool of_grid = GENERATE(true, false);
    std::mt19937 random{1};
    int wrong = 0;
    std::size_t most_pieces = 0;
    for (int round = 0; round < 3000; ++round) {
        const DrawnView a = draw_view(random, of_grid);
        const DrawnView b = draw_view(random, of_grid);
        std::vector<Region> pieces;
        a.region.subtract(b.region, pieces);
        ByteSet rest;
        for (const Region& piece : pieces) {
            rest |= set_of(piece);
        }
        const bool covered = (a.bytes & ~b.bytes).none();
        wrong += set_of(a.region) != a.bytes || a.region.overlaps(b.region) != (a.bytes & b.bytes).any() ||
                 rest != (a.bytes & ~b.bytes) || (b.region.covers(a.region) ? !covered : covered && of_grid);
        most_pieces = std::max(most_pieces, pieces.size());
    }
    CHECK(wrong == 0);
    CHECK((!of_grid || most_pieces < 40));
}

TEST_CASE("subtracting interleaved views does not list their elements", "[regions]") {
    const Region even = Region::box(0, 8, std::array{Region::Dimension{16, 1'000'000'000}});
    std::vector<Region> rest{Region::range(0, 16'000'000'000)};
    subtract(rest, even);
    CHECK(rest.size() <= 2);
    subtract(rest, even.moved_to(8));
    CHECK(rest.empty());

    rest = {matrix_box(0, 1000, 0, 5000)};
    for (std::size_t column = 0; column < 5000; ++column) {
        subtract(rest, matrix_box(0, 1000, column, 1));
        REQUIRE(rest.size() <= 4);
    }
    CHECK(rest.empty());
}

TEST_CASE("views that skip rows of a tall matrix overlap only where their columns do", "[regions]") {
    constexpr std::ptrdiff_t row_bytes = 16384;
    const auto view = [](std::size_t row_step, std::size_t column, std::ptrdiff_t column_step, std::size_t columns) {
        const Region::Dimension rows{static_cast<std::ptrdiff_t>(row_step) * row_bytes, 60'000 / row_step};
        return Region::box(column, 1, std::array{rows, Region::Dimension{column_step, columns}});
    };
    const Region band = view(GENERATE(1, 3), 5000, 1, 1000);
    CHECK_FALSE(band.overlaps(view(2, 0, 2, 2500)));
    CHECK_FALSE(band.overlaps(view(2, 6000, 2, 2500)));
    CHECK(band.overlaps(view(2, 0, 2, 2501)));
    // Columns 0, 10 and 20 lie between columns 1, 8 and 15.
    CHECK_FALSE(view(1, 0, 10, 3).overlaps(view(2, 1, 7, 3)));
}

TEST_CASE("a view with more axes than a region has is covered by its region", "[regions]") {
    std::vector<Region::Dimension> view;
    ByteSet bytes{1};
    for (std::ptrdiff_t stride = 2; view.size() < 7; stride *= 3) {
        view.push_back({stride, 2});
        bytes |= bytes << stride;
    }
    CHECK((bytes & ~set_of(Region::box(0, 1, view))).none());
}

TEST_CASE("the index finds just the regions that overlap", "[regions]") {
    const bool of_grid = GENERATE(true, false);
    std::mt19937 random{2};
    RegionIndex index;
    std::list<RegionIndex::Entry> entries;
    int wrong = 0;
    for (int round = 0; round < 3000; ++round) {
        RegionIndex::Entry& added = entries.emplace_back(draw_view(random, of_grid).region);
        index.insert(added, random() % 2 == 0);
        RegionIndex::set_flag(*std::next(entries.begin(), random() % entries.size()), random() % 2 == 0);
        wrong += index.find_equal(added.region, [&](const RegionIndex::Entry& each) { return &each != &added; });
        if (entries.size() > 100) {
            const auto leaving = std::next(entries.begin(), random() % entries.size());
            index.erase(*leaving);
            entries.erase(leaving);
        }
        const Region wanted = draw_view(random, of_grid).region;
        const bool all = random() % 2 == 0;
        std::vector<RegionIndex::Entry*> found;
        index.collect(wanted, all ? RegionIndex::Which::all : RegionIndex::Which::flagged, found);
        std::multiset<RegionIndex::Entry*> expected;
        for (RegionIndex::Entry& each : entries) {
            if ((all || each.flagged()) && each.region.overlaps(wanted)) {
                expected.insert(&each);
            }
        }
        wrong += std::multiset(found.begin(), found.end()) != expected;
    }
    CHECK(wrong == 0);
    CHECK(index.size() == entries.size());
}

TEST_CASE("a search passes few of the regions that it does not overlap", "[regions]") {
    using Make = Region (*)(std::size_t index);
    const auto [name, make] = GENERATE(table<const char*, Make>({
        {"ranges", [](std::size_t i) { return Region::range(8 * i, 8 * i + 8); }},
        {"columns", [](std::size_t i) { return matrix_box(0, 1000, i, 1); }},
        {"ragged columns", [](std::size_t i) { return matrix_box(i * 7919 % 500, 500 + i * 31 % 499, i, 1); }},
        {"tiles", [](std::size_t i) { return matrix_box(i / 64 * 10, 10, i % 64 * 10, 10); }},
        {"rows beside columns",
         [](std::size_t i) { return i % 2 == 0 ? matrix_box(i, 1, 0, 100) : matrix_box(0, 4096, 100 + i, 1); }},
    }));
    CAPTURE(name);
    constexpr std::size_t count = 4096;
    RegionIndex index;
    std::deque<RegionIndex::Entry> entries;
    std::size_t overlaps = 0;
    for (std::size_t step = 0; step < count; ++step) {
        const Region region = make(step * 2731 % count);
        overlaps += !index.find(region, RegionIndex::Which::all, [](const RegionIndex::Entry&) { return false; });
        index.insert(entries.emplace_back(region));
    }
    CHECK(overlaps == 0);
    CHECK(index.steps() / count < 100);
}

TEST_CASE("derived edges order just the accesses that conflict", "[regions]") {
    using rwflow::AccessMode;
    std::mt19937 random{3};
    int wrong = 0;
    for (int round = 0; round < 50; ++round) {
        std::array<Region, 6> regions{RegionIndex::everything};
        std::generate(regions.begin() + 1, regions.end(), [&] { return draw_view(random, true).region; });
        rwflow::detail::Precedence<int> precedence;
        std::vector<std::pair<std::size_t, AccessMode>> accesses;
        std::array<std::bitset<40>, 40> derived;
        std::array<std::bitset<40>, 40> expected;
        for (int self = 0; self < 40; ++self) {
            const auto [which, mode] = accesses.emplace_back(random() % 6, static_cast<AccessMode>(random() % 4));
            precedence.add(self, 1, which != 0 ? &regions[which] : nullptr, mode, [&](std::span<const int> earlier) {
                for (const int each : earlier) {
                    (derived[self] |= derived[each]).set(each);
                }
            });
            for (int each = 0; each < self; ++each) {
                const Region& other = regions[accesses[each].first];
                if (other.overlaps(regions[which]) &&
                    rwflow::detail::conflict(accesses[each].second, mode, other == regions[which])) {
                    (expected[self] |= expected[each]).set(each);
                }
            }
        }
        wrong += derived != expected;
    }
    CHECK(wrong == 0);
}

TEST_CASE("derived edges order placed data by its bytes, also after it was alone", "[regions]") {
    using rwflow::AccessMode;
    std::mt19937 random{4};
    const auto draw_range = [&] {
        const std::size_t first = random() % 6;
        return Region::range(first, first + 1 + random() % 2);
    };
    int wrong = 0;
    for (int round = 0; round < 300; ++round) {
        rwflow::detail::Precedence<int> precedence;
        std::array<Region, 3> places;
        std::vector<std::pair<Region, AccessMode>> accesses;
        std::array<std::bitset<40>, 40> derived;
        std::array<std::bitset<40>, 40> expected;
        for (int self = 0; self < 40; ++self) {
            const std::size_t data = random() % places.size();
            if (places[data].empty() || random() % 8 == 0) {
                precedence.place(1 + data, 0, places[data] = draw_range());
            }
            const Region first_byte = Region::range(places[data].begin, places[data].begin + 1);
            const bool whole = random() % 8 != 0;
            const auto [bytes, mode] =
                accesses.emplace_back(whole ? places[data] : first_byte, static_cast<AccessMode>(random() % 4));
            precedence.add(self, 1 + data, whole ? nullptr : &first_byte, mode, [&](std::span<const int> earlier) {
                for (const int each : earlier) {
                    (derived[self] |= derived[each]).set(each);
                }
            });
            for (int each = 0; each < self; ++each) {
                const auto& [other, other_mode] = accesses[each];
                if (other.overlaps(bytes) && rwflow::detail::conflict(other_mode, mode, other == bytes)) {
                    (expected[self] |= expected[each]).set(each);
                }
            }
            precedence.forget([](int) { return false; });
        }
        wrong += derived != expected;
    }
    CHECK(wrong == 0);
}

TEST_CASE("derived edges are linear in the accesses", "[regions]") {
    using Precedence = rwflow::detail::Precedence<std::size_t>;
    using rwflow::AccessMode;
    constexpr std::size_t count = 3000;
    std::size_t self = 0;
    std::size_t edges = 0;
    const auto add = [&](Precedence& precedence, std::size_t begin, std::size_t end, AccessMode mode) {
        const Region region = Region::range(begin, end);
        precedence.add(++self, 1, &region, mode,
                       [&](std::span<const std::size_t> earlier) { edges += earlier.size(); });
    };
    Precedence exact;
    Precedence thinned{{.crowds = {{.kept = 8, .passes = 1, .is_later = std::greater<>{}}}}};

    SECTION("a halo is read at each step, and never written") {
        for (std::size_t step = 0; step < count; ++step) {
            add(exact, 8, 16, AccessMode::write);
            add(exact, 7, 17, AccessMode::read);
        }
        CHECK(edges <= 3 * count);
    }
    SECTION("each reader names all the slices so far") {
        for (std::size_t index = 0; index < count; ++index) {
            add(thinned, index, index + 1, AccessMode::write);
            add(thinned, 0, index + 2, AccessMode::read);
        }
        CHECK(edges < 100 * count);
    }
    SECTION("many writers of slices follow many readers of them all") {
        for (std::size_t index = 0; index < 2 * count; ++index) {
            index < count ? add(thinned, 0, 2 * count, AccessMode::read)
                          : add(thinned, index, index + 1, AccessMode::write);
        }
        CHECK(edges <= 10 * count);
    }
    CHECK(thinned.forget([](std::size_t) { return true; }) == 0);
}
