#include "storage/capture/temporaries.hpp"

#include <map>
#include <set>

#include "engine/extension.hpp"
#include "storage/capture/offsets.hpp"
#include "storage/core/lifetime.hpp"

namespace rwflow::detail {
namespace {

struct Temporary {
    BufferState* buffer = nullptr;
    std::size_t first = 0;  // Operations of the sequence.
    std::size_t last = 0;
    bool fits_block = true;
    bool meets_budget = false;
    std::size_t offset_bytes = 0;
};

bool is_unused_elsewhere(Core& core, const BufferState& buffer) {
    return buffer.handles.load(std::memory_order_acquire) == 1 && !buffer.wrapped && !buffer.is_object &&
           !buffer.is_file && !buffer.starts_as_zeros &&
           core.tracking.with_graph([&](Graph&) { return buffer.writers_pushed == 0; }) && buffer.size_bytes != 0;
}

// The windows of checked access need whole blocks. Larger alignments are rare, and every temporary would pay for them.
bool may_borrow(const BufferState& buffer) noexcept {
    return buffer.storage->checked == nullptr && !buffer.unsized && !buffer.wants_pinned &&
           buffer.alignment_bytes <= Storage::default_alignment_bytes;
}

// In the order of their first operations.
std::vector<Temporary> find_temporaries(const Sequence& sequence, const ReplayLayer& layer) {
    std::vector<Temporary> found;
    std::unordered_map<const BufferState*, std::size_t> places;
    for (std::size_t index = 0; index < sequence.operations.size(); ++index) {
        const Captured& operation = sequence.operations[index];
        for (const Use use : operation.arguments) {
            if (operation.layer != &layer || !use.has(AccessTag::of_buffer)) {
                continue;
            }
            BufferState* buffer = BufferState::of(use.variable());
            const auto [place, added] = places.try_emplace(buffer, found.size());
            Temporary& each = added ? found.emplace_back(Temporary{buffer, index}) : found[place->second];
            each.last = index;
            each.meets_budget |= buffer->storage->devices.has_budget(Internals::state(operation.options.device));
            each.fits_block &= operation.options.device == Device{} && may_borrow(*buffer) &&
                               (each.first != index || (use.mode() == AccessMode::overwrite && use.part() == nullptr));
        }
    }
    std::erase_if(found, [&](const Temporary& each) { return !is_unused_elsewhere(*sequence.core, *each.buffer); });
    return found;
}

// See Note [Temporaries under a budget].
void renew_at_each_launch(Sequence& sequence, const std::vector<Temporary>& temporaries) {
    std::unordered_map<const Variable*, std::pair<std::uint32_t, std::size_t>> stand_ins;  // With the last operation.
    for (const Temporary& temporary : temporaries) {
        stand_ins[temporary.buffer] = {sequence.stand_ins++, temporary.last};
    }
    for (std::size_t index = 0; !stand_ins.empty() && index < sequence.operations.size(); ++index) {
        Captured& operation = sequence.operations[index];
        for (std::uint32_t argument = 0; argument < operation.arguments.size(); ++argument) {
            if (const auto found = stand_ins.find(&operation.arguments[argument].variable());
                found != stand_ins.end()) {
                operation.renewals.push_back({argument, found->second.first, found->second.second == index});
            }
        }
    }
}

// Each operation goes where it can start first, if all take the same time, and by choice follows its predecessor.
std::vector<int> deal_out(const Sequence& sequence) {
    std::vector<int> branch_of(sequence.operations.size());
    if (sequence.branches == 1) {
        return branch_of;
    }
    const Dag dag = Dag::of(sequence.uses({0, branch_of.size()}));
    std::vector<std::size_t> ends(dag.size());
    std::vector<std::size_t> free_at(std::min<std::size_t>(sequence.branches, dag.size()));
    std::set<std::pair<std::size_t, int>> by_time;
    for (int branch = 0; branch < std::ssize(free_at); ++branch) {
        by_time.emplace(0, branch);
    }
    for (std::size_t node = 0; node < dag.size(); ++node) {
        std::size_t ready = 0;
        int branch = by_time.begin()->second;
        for (const Dag::Node from : dag.predecessors(node)) {
            if (ends[from] > ready) {
                ready = ends[from];
                branch = free_at[branch_of[from]] <= std::max(ready, by_time.begin()->first) ? branch_of[from]
                                                                                             : by_time.begin()->second;
            }
        }
        branch_of[node] = branch;
        by_time.erase({free_at[branch], branch});
        free_at[branch] = ends[node] = std::max(ready, free_at[branch]) + 1;
        by_time.emplace(free_at[branch], branch);
    }
    return branch_of;
}

Interval interval_of(const Temporary& temporary) noexcept {
    constexpr std::size_t unit = Storage::default_alignment_bytes;
    return {temporary.first, temporary.last + 1, (temporary.buffer->size_bytes + unit - 1) / unit * unit};
}

// Returns the size of the block.
std::size_t place(const Sequence& sequence, std::vector<Temporary>& temporaries) {
    const std::vector<int> branch_of = deal_out(sequence);
    std::map<int, std::vector<Temporary*>> branches;
    for (Temporary& temporary : temporaries) {
        branches[branch_of[temporary.first]].push_back(&temporary);
    }
    std::size_t size_bytes = 0;
    for (const auto& [branch, members] : branches) {
        std::vector<Interval> intervals;
        for (const Temporary* member : members) {
            intervals.push_back(interval_of(*member));
        }
        const Offsets offsets =
            choose_offsets(intervals, static_cast<double>(members.size()) / static_cast<double>(temporaries.size()));
        for (std::size_t index = 0; index < members.size(); ++index) {
            members[index]->offset_bytes = size_bytes + offsets.offsets_bytes[index];
        }
        size_bytes += offsets.size_bytes;
    }
    return size_bytes;
}

// The first round only finds out who has each byte when a launch starts.
void order_by_memory(Sequence& sequence, const std::vector<Temporary>& temporaries) {
    std::map<std::size_t, const Temporary*> owners{{0, nullptr}};  // By the first of a run of bytes.
    const auto cut = [&](std::size_t at) {
        return owners.try_emplace(at, std::prev(owners.upper_bound(at))->second).first;
    };
    for (const bool again : {false, true}) {
        for (const Temporary& temporary : temporaries) {
            const auto end = cut(temporary.offset_bytes + interval_of(temporary).size_bytes);
            const auto begin = cut(temporary.offset_bytes);
            for (auto run = begin; again && run != end; ++run) {
                if (run->second != &temporary) {
                    sequence.operations[temporary.first].arguments.emplace_back(run->second->buffer,
                                                                                AccessMode::overwrite);
                }
            }
            begin->second = &temporary;
            owners.erase(std::next(begin), end);
        }
    }
}

// Returns false if the host has no room for the block.
bool share_one_block(Sequence& sequence, StorageCore& storage, std::vector<Temporary>& temporaries,
                     ReplayStatistics& statistics) {
    std::vector<Interval> intervals;
    intervals.reserve(temporaries.size());
    std::size_t total_bytes = 0;
    for (const Temporary& temporary : temporaries) {
        intervals.push_back(interval_of(temporary));
        if (__builtin_add_overflow(total_bytes, intervals.back().size_bytes, &total_bytes)) {
            return false;
        }
    }
    const std::size_t size_bytes = place(sequence, temporaries);
    const BufferRange block =
        make_buffer(storage, size_bytes, Storage::default_alignment_bytes, "temporaries of " + sequence.name);
    try {
        storage.residencies.reserve_host_block(BufferState::of(block));
    } catch (const OutOfMemory&) {
        return false;
    }
    order_by_memory(sequence, temporaries);
    for (const Temporary& temporary : temporaries) {
        storage.residencies.lend(block, temporary.offset_bytes, *temporary.buffer);
    }
    statistics.peak_live_bytes += peak_bytes(intervals);
    statistics.planned_bytes += size_bytes;
    return true;
}

}  // namespace

void plan_temporaries(Sequence& sequence, StorageCore& storage, const ReplayLayer& layer,
                      ReplayStatistics& statistics) {
    std::vector<Temporary> planned;
    std::vector<Temporary> renewed;
    for (const Temporary& temporary : find_temporaries(sequence, layer)) {
        if (temporary.meets_budget || temporary.fits_block) {
            (temporary.meets_budget ? renewed : planned).push_back(temporary);
        }
    }
    statistics.temporaries += planned.size() + renewed.size();
    if (!planned.empty() && !share_one_block(sequence, storage, planned, statistics)) {
        renewed.insert(renewed.end(), planned.begin(), planned.end());
    }
    renew_at_each_launch(sequence, renewed);
}

}  // namespace rwflow::detail
