// Random programs on grids that are larger than every budget, with a serial model; and counts of loads by Belady's
// rule.
#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "tests/storage/memory_spaces.hpp"

namespace rwflow::test {

/// A directory of its own, which is removed with all that it holds.
class PagingDirectory {
public:
    PagingDirectory() : path{(std::filesystem::current_path() / "paging-XXXXXX").string()} {
        REQUIRE(mkdtemp(path.data()) != nullptr);
    }
    PagingDirectory(const PagingDirectory&) = delete;
    PagingDirectory& operator=(const PagingDirectory&) = delete;
    ~PagingDirectory() { std::filesystem::remove_all(path); }

    std::string path;
};

inline std::vector<std::uint64_t> words_in_file(const std::string& path) {
    std::vector<std::uint64_t> all(std::filesystem::file_size(path) / sizeof(std::uint64_t));
    std::ifstream{path, std::ios::binary}.read(reinterpret_cast<char*>(all.data()),
                                               static_cast<std::streamsize>(all.size() * sizeof(std::uint64_t)));
    return all;
}

class PagedProgram {
public:
    using Cell = std::uint64_t;
    /// Sets a row from another. The context is null for the model, and otherwise the rows are on the device.
    using Kernel = std::function<void(Context* context, Device device, std::span<const Cell> in, std::span<Cell> out)>;

    static constexpr std::size_t side = 24;
    static constexpr std::size_t tile = 6;
    /// Two boxes that overlap may take all of their rows, which are at most 12 together.
    static constexpr std::size_t largest_operation_bytes = 12 * side * sizeof(Cell);

    /// The last of the grids is on the file, which must not exist.
    PagedProgram(Storage& storage, std::vector<Device> devices, Kernel kernel, const std::string& path)
        : storage_{storage}, devices_{std::move(devices)}, kernel_{std::move(kernel)}, path_{path} {
        for (const std::size_t rows : {side, side, tile, tile}) {
            grids_.push_back(storage.zeros<Cell, 2>({rows, side}));
        }
        grids_.push_back(storage.file<Cell, 2>(path, {side, side}));
        for (const auto& grid : grids_) {
            models_.emplace_back(grid.size());
        }
    }

    /// Returns whether every guard on the way, and at the end every grid and the file, have what the model has.
    bool run(std::uint64_t seed, int steps) {
        random_.seed(seed);
        bool right = true;
        for (int step = 0; step < steps; ++step) {
            const auto [index, box] = pick();
            if (const auto kind = random_() % 32; kind == 0) {
                right &= matches(index, box);
            } else if (kind == 1 || step < 20) {
                const auto guard = storage_.host_write(box);
                guard(box.first(0), box.first(1)) = models_[index][box.first(0) * side + box.first(1)] = random_();
            } else if (kind == 2) {
                storage_.wait(box);
            } else {
                push(pick(), {index, box}, kind % 2 == 0);
            }
        }
        for (std::size_t index = 0; index < grids_.size(); ++index) {
            for (const auto& rows : grids_[index].tiles({tile, side})) {
                right &= matches(index, rows);
            }
        }
        storage_.wait(grids_.back());
        return right && words_in_file(path_) == models_.back();
    }

private:
    using Box = Grid<Cell, 2>;
    using Picked = std::pair<std::size_t, Box>;

    Picked pick() {
        const std::size_t index = random_() % grids_.size();
        const Box& grid = grids_[index];
        const auto tiles = grid.tiles({tile, random_() % 4 == 0 ? side : tile});
        const Box one = tiles[random_() % tiles.size()];
        switch (random_() % 5) {
            case 0:
                return {index, one.halo({0, 1})};
            case 1:
                return {index, grid.box({random_() % (grid.extent(0) - 3), random_() % (side - 5)},
                                        {1 + random_() % 3, 1 + random_() % 5})};
            default:
                return {index, one};
        }
    }

    // A `write` leaves every other row as it is.
    template <class In, class Out>
    static void compute(const Kernel& kernel, Context* context, Device device, In in, Out out, bool fresh) {
        for (std::size_t row = 0; row < out.extent(0); row += fresh ? 1 : 2) {
            kernel(context, device, {&in(in.first(0) + row % in.extent(0), in.first(1)), in.extent(1)},
                   {&out(out.first(0) + row, out.first(1)), out.extent(1)});
        }
    }

    GridView<Cell, 2> model_of(const Picked& picked) {
        const Box& box = picked.second;
        Cell& first = models_[picked.first][box.first(0) * side + box.first(1)];
        return detail::Grids::view<Cell, GridLayout::rows, 2>(
            std::as_writable_bytes(std::span{&first, 1}),
            {{{box.first(0), box.extent(0), side}, {box.first(1), box.extent(1), 1}}});
    }

    void push(const Picked& in, const Picked& out, bool fresh) {
        Device device = devices_[random_() % devices_.size()];
        device = in.first == out.first && device.is_gpu() ? Device{} : device;  // The two may overlap.
        compute(kernel_, nullptr, Device{}, model_of(in), model_of(out), fresh);
        storage_.push(
            {.priority = static_cast<int>(random_() % 3), .device = device},
            [this, device, fresh](Context& context, GridView<const Cell, 2> from, GridView<Cell, 2> to) {
                compute(kernel_, &context, device, from, to, fresh);
            },
            read(in.second), fresh ? overwrite(out.second) : write(out.second));
    }

    bool matches(std::size_t index, const Box& box) {
        const auto guard = storage_.host_read(box);
        bool equal = true;
        for (const std::size_t row : guard.indices(0)) {
            for (const std::size_t column : guard.indices(1)) {
                equal &= guard(row, column) == models_[index][row * side + column];
            }
        }
        return equal;
    }

    Storage& storage_;
    const std::vector<Device> devices_;
    const Kernel kernel_;
    const std::string path_;
    std::vector<Box> grids_;
    std::vector<std::vector<Cell>> models_;
    std::mt19937_64 random_;
};

/// Each step reads the first two of equal parts, and writes the third.
using PartSteps = std::vector<std::array<std::size_t, 3>>;

inline PartSteps sweep_steps(std::size_t parts, std::size_t passes) {
    PartSteps steps(parts * passes);
    for (std::size_t step = 0; step < steps.size(); ++step) {
        steps[step].fill(step % parts);
    }
    return steps;
}

inline PartSteps cholesky_steps(std::size_t tiles) {
    const auto at = [](std::size_t row, std::size_t column) { return row * (row + 1) / 2 + column; };
    PartSteps steps;
    for (std::size_t k = 0; k < tiles; ++k) {
        for (std::size_t row = k; row < tiles; ++row) {
            steps.push_back({at(k, k), at(k, k), at(row, k)});
        }
        for (std::size_t row = k + 1; row < tiles; ++row) {
            for (std::size_t column = k + 1; column <= row; ++column) {
                steps.push_back({at(row, k), at(column, k), at(row, column)});
            }
        }
    }
    return steps;
}

inline std::size_t loads_by_belady(const PartSteps& steps, std::size_t room) {
    std::set<std::size_t> resident;
    std::size_t loads = 0;
    for (auto step = steps.begin(); step != steps.end(); ++step) {
        const auto next_use = [&](std::size_t part) {
            return std::find_if(step, steps.end(), [&](const auto& later) { return std::ranges::count(later, part); });
        };
        for (const std::size_t part : *step) {
            loads += resident.insert(part).second ? 1 : 0;
            if (resident.size() > room) {
                resident.erase(std::ranges::max_element(resident, {}, next_use));
            }
        }
    }
    return loads;
}

/// The bytes that the device loads for the steps, which are all pushed before the first runs.
inline std::uint64_t bytes_loaded_for(Engine& engine, Storage& storage, Device device, const PartSteps& steps,
                                      const std::vector<Buffer<std::uint64_t>>& parts) {
    const std::uint64_t before = storage.traffic(device).loaded_bytes;
    const Var start = engine.var();
    Gate gate{engine, {write(start)}};
    for (const auto& [first, second, out] : steps) {
        storage.push({.device = device}, ignore, read(parts[first]), read(parts[second]), write(parts[out]),
                     read(start));
    }
    gate.open();
    engine.wait_all();
    return storage.traffic(device).loaded_bytes - before;
}

}  // namespace rwflow::test
