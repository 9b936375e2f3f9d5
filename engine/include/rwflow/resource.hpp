// "At most N of these at once."
//
//     rwflow::Resource blas = engine.resource(3, "blas");
//     engine.push(multiply, {rwflow::write(c)}, {.resources = {blas}});
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <rwflow/detail/fwd.hpp>
#include <span>
#include <stdexcept>

namespace rwflow {

/// A number of units. An operation that names it holds one unit from its start to its end, and holds
/// no worker while it waits for one. Copies refer to the same resource.
class Resource {
public:
    /// Refers to no resource: a push that names it is not limited by it.
    Resource() noexcept = default;

    explicit operator bool() const noexcept { return state_ != nullptr; }

private:
    friend struct detail::Internals;
    std::shared_ptr<detail::ResourceState> state_;
};

/// The resources of one push, which it takes all at once. One that is named twice counts once.
class ResourceList {
public:
    static constexpr std::size_t max_size = 4;

    ResourceList() noexcept = default;
    ResourceList(std::initializer_list<Resource> resources) : ResourceList{std::span{resources}} {}
    /// @throws std::invalid_argument  for more than `max_size` resources.
    ResourceList(std::span<const Resource> resources) : size_{resources.size()} {
        if (size_ > max_size) {
            throw std::invalid_argument{"cannot push: an operation takes at most 4 counted resources"};
        }
        std::copy(resources.begin(), resources.end(), items_.begin());
    }

private:
    friend struct detail::Internals;
    std::array<Resource, max_size> items_{};
    std::size_t size_ = 0;
};

}  // namespace rwflow
