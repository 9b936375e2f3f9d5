// Parts of a buffer that are resident without the rest.
//
// Note [Segments]
// A segment holds one region of its buffer, packed. It has a `BufferState` and a `Residency` of its own, so blocks,
// copies, budgets and evictions treat it as they treat a whole buffer. Each push decides anew whether an access goes to
// the whole buffer or to the segment of its region. A *unit* is either of those.
//
// Units of one buffer may overlap, and are then *relatives*. Each written byte has one owner: the unit that wrote it
// last, or the buffer's file. In all other units that byte has the bit of `base_place`, and whatever else they hold of
// it is a cache. So a writer gives that bit, and no other, to its bytes in all its relatives, and a unit that lacks
// such a byte gathers it from the owner, wherever that is. An operation never needs room for more than it names.
//
// A segment's bytes count as written where they do in the whole buffer.
#pragma once

#include "engine/base/region_index.hpp"
#include "storage/regions/buffer_state.hpp"
#include "storage/regions/packing.hpp"

namespace rwflow::detail {

struct BufferSegment : RegionIndex::Entry {
    BufferSegment(BufferState& of, const Region& bytes) : Entry{bytes}, whole{of} {
        buffer.core = of.core;
        buffer.storage = of.storage;
        buffer.name = of.name;
        buffer.size_bytes = packed_bytes(bytes);
        buffer.alignment_bytes = of.alignment_bytes;
        buffer.wants_pinned = of.wants_pinned;
        buffer.starts_as_zeros = of.starts_as_zeros;
        buffer.is_file = of.is_file;
        buffer.copies.reset(buffer.size_bytes, only(base_place));
    }
    BufferSegment(const BufferSegment&) = delete;
    BufferSegment& operator=(const BufferSegment&) = delete;
    ~BufferSegment() { buffer.copies.reset(0, 0); }

    BufferState& whole;
    BufferState buffer;  // It is no variable of the graph.
};

}  // namespace rwflow::detail
