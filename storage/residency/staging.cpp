#include "storage/residency/staging.hpp"

#include <algorithm>
#include <rwflow/buffer.hpp>

namespace rwflow::detail {
namespace {

[[noreturn]] void refuse_unwritten(const BufferUse& use) {
    const BufferState& buffer = *use.state;
    if (buffer.size_bytes == unknown_size) {
        throw Unwritten{buffer.label() + " has no size yet. Its first writer must use produce, and call allocate."};
    }
    const ByteRange missing = buffer.first_missing(range_of(use), ~DeviceSet{0}).value().range;
    const std::string part =
        "bytes " + std::to_string(missing.begin) + " to " + std::to_string(missing.end - 1) + " of ";
    const bool whole = missing.end - missing.begin == buffer.size_bytes;
    throw Unwritten{(whole ? buffer.label() + " has" : part + buffer.label() + " have") +
                    " never been written. The first writer must use overwrite."};
}

}  // namespace

void Staging::add(BufferState& buffer, const Region* region, AccessMode mode, bool produces) {
    if (buffer.unsized) {
        uses.push_back({&buffer, 0, unknown_size, mode, produces});
        return;
    }
    const bool is_box = region != nullptr && !region->is_range();
    std::size_t row = 0;
    buffer.for_each_run(region, [&](ByteRange run) {
        uses.push_back({&buffer, run.begin, run.end - run.begin, mode});
        uses.back().takes_zeros = buffer.starts_as_zeros || produces;
        if (is_box) {
            const auto [pitch_bytes, count] = region->axes[0];
            uses.back().rows = {count - row++ % count, pitch_bytes};
            uses.back().box_end_bytes = region->end - buffer.origin();
        }
    });
}

const BufferUse* first_unwritten(const Staging& staging) noexcept {
    const auto found = std::ranges::find_if(staging.uses, [](const BufferUse& use) {
        return !use.produces &&
               (use.state->size_bytes == unknown_size ||
                (sees_data(use) && !use.takes_zeros && use.state->first_missing(range_of(use), ~DeviceSet{0})));
    });
    return found != staging.uses.end() ? &*found : nullptr;
}

void check_written(const Staging& staging) {
    if (const BufferUse* use = first_unwritten(staging)) {
        refuse_unwritten(*use);
    }
}

}  // namespace rwflow::detail
