// What the consumer of the image pipeline has seen.
#pragma once

#include <cstdint>
#include <rwflow/ops/loader.hpp>

namespace rwflow::augment {

struct Tally {
    std::size_t images = 0;
    std::size_t boxes = 0;
    std::size_t corrupt = 0;
    std::uint64_t digest = 0xcbf29ce484222325;

    /// Waits for the batch.
    void add(Storage& storage, const ops::Batch& batch);
};

}  // namespace rwflow::augment
