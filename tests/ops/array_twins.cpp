// What the array kernels do on the stand-in: the code of their threads, for the grid that was launched.
#include <algorithm>
#include <vector>

#include "ops/cuda/array_threads.hpp"
#include "tests/support/cuda/stand_in.hpp"

namespace rwflow::detail::arrays {
namespace {

using stand_in::Launch;

void* reach(Launch& launch, const void* data, std::size_t count, DType dtype, bool write) {
    return launch.access(data, count * ops::element_bytes(dtype), ops::element_bytes(dtype), write);
}

// Declares just the elements of one operand, since another stream may be at work between them.
void* reach(Launch& launch, const Map& map, const void* first, const ops::Strides& strides, DType dtype, bool write) {
    std::vector<std::pair<std::ptrdiff_t, std::ptrdiff_t>> axes;  // Strides and extents.
    std::ptrdiff_t lowest = 0;
    for (std::size_t axis = 0; axis < map.rank; ++axis) {
        if (const auto extent = static_cast<std::ptrdiff_t>(map.extents[axis]); strides[axis] != 0) {
            axes.emplace_back(std::abs(strides[axis]), extent);
            lowest += std::min<std::ptrdiff_t>(strides[axis], 0) * (extent - 1);
        }
    }
    std::ranges::sort(axes);
    std::ptrdiff_t run = 1;
    std::vector<std::ptrdiff_t> starts{lowest};
    for (const auto& [stride, extent] : axes) {
        if (stride == run) {
            run *= extent;
            continue;
        }
        const std::size_t row = starts.size();
        starts.resize(row * extent);
        for (std::size_t index = row; index < starts.size(); ++index) {
            starts[index] = starts[index - row] + stride;
        }
    }
    std::byte* found = nullptr;
    for (const std::ptrdiff_t start : starts) {
        const std::ptrdiff_t offset = start * static_cast<std::ptrdiff_t>(ops::element_bytes(dtype));
        found =
            static_cast<std::byte*>(reach(launch, static_cast<const std::byte*>(first) + offset, run, dtype, write)) -
            offset;
    }
    return found;
}

void declare(Launch& launch, Map& map) {
    for (MapInput* input : {&map.a, &map.b}) {
        if (input->elements != nullptr) {
            input->elements = reach(launch, map, input->elements, input->strides, map.from, false);
        }
    }
    map.out = reach(launch, map, map.out, map.out_strides, map.to, true);
}

void declare(Launch& launch, Fold& fold) {
    with_reducer(fold, [&]<class Reducer, class In>(Reducer, In) {
        fold.in = launch.reads(static_cast<const In*>(fold.in), fold.outer * fold.length * fold.inner);
        if (fold.last()) {
            fold.out = launch.writes(static_cast<typename Reducer::Out*>(fold.out), items(fold));
        } else {
            fold.out = launch.writes(static_cast<typename Reducer::Partial*>(fold.out), items(fold));
        }
    });
}

void declare(Launch& launch, Draw& draw) { draw.out = reach(launch, draw.out, draw.count, draw.dtype, true); }

void declare(Launch& launch, PackMask& pack) {
    pack.flags = launch.reads(pack.flags, pack.rows);
    pack.bits = launch.writes(pack.bits, items(pack));
    pack.counts = launch.writes(pack.counts, items(pack));
}

void declare(Launch& launch, SumCounts& level) {
    level.counts = launch.reads(level.counts, level.count);
    level.sums = launch.writes(level.sums, items(level));
}

void declare(Launch& launch, SpreadOffsets& level) {
    level.counts = launch.writes(level.counts, level.count);
    if (level.offsets != nullptr) {
        level.offsets = launch.reads(level.offsets, items(level));
    }
}

void declare(Launch& launch, Compact& compact) {
    compact.in = reach(launch, compact.in, items(compact), compact.dtype, false);
    compact.bits = launch.reads(compact.bits, scan_groups(compact.rows));
    compact.offsets = launch.reads(compact.offsets, scan_groups(compact.rows));
    compact.out = reach(launch, compact.out, compact.kept * compact.row_length, compact.dtype, true);
}

template <class Work>
stand_in::Twin twin_of(const std::string& work_name) {
    return {"array_kernel<rwflow::detail::arrays::" + work_name + ">", [](Launch& launch, Work work) -> stand_in::Work {
                declare(launch, work);
                return [work, threads = std::size_t{launch.grid.x} * launch.block.x] {
                    // Backwards, so that a thread that relied on an earlier one would be found out.
                    for (std::size_t index = threads; index-- > 0;) {
                        run_thread(work, {index, threads});
                    }
                };
            }};
}

[[maybe_unused]] const std::array twins{
    twin_of<Map>("Map"),           twin_of<Fold>("Fold"),           twin_of<Draw>("Draw"),
    twin_of<PackMask>("PackMask"), twin_of<SumCounts>("SumCounts"), twin_of<SpreadOffsets>("SpreadOffsets"),
    twin_of<Compact>("Compact")};

}  // namespace
}  // namespace rwflow::detail::arrays
