// Cuts the buffers of a trace into pieces, so that every access names whole pieces and no two pieces share a byte.
// Bytes that the same regions cover are one piece. So where regions do not overlap, each is a piece.
#pragma once

#include <optional>
#include <vector>

#include "tools/commands/report/trace.hpp"

namespace rwflow::report {

struct Pieces {
    struct Piece {
        std::uint64_t size_bytes;
        Index variable;  ///< Of overlapping wraps, any one.
        bool wrapped;
    };

    std::vector<Piece> list;
    /// For each of `Trace::uses`, a stretch of `members`, which are places in `list`. It is empty for a bare variable.
    std::vector<Range> of_use;
    std::vector<Index> members;
};

/// Nothing if the trace has no sizes, or if its accesses would name more than 20 million pieces.
std::optional<Pieces> cut_into_pieces(const Trace& trace);

}  // namespace rwflow::report
