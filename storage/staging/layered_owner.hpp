// An owner of wrapped memory that the program may also keep in ways which only a layer above can see (rule 13).
#pragma once

#include <atomic>
#include <memory>

namespace rwflow::detail {

/// The deleter of such an owner's `shared_ptr`. The memory counts as dropped only once the layer sets `dropped`.
struct LayeredOwner {
    void operator()(void* /*pointer*/) noexcept { object.reset(); }

    std::shared_ptr<void> object;
    std::shared_ptr<const std::atomic<bool>> dropped;  // Relaxed: it publishes nothing.
};

}  // namespace rwflow::detail
