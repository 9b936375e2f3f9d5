// A buffer that lives on one rank, and that all ranks name.
//
//     rwflow::mpi::Distributed<double> tile = ranks.buffer<double>(256 * 256, owner, "tile");
//     ranks.push(update, read(panel), write(tile));  // Runs on `owner`, which gets a copy of `panel`.
#pragma once

#include <memory>
#include <rwflow/storage.hpp>
#include <string>
#include <vector>

namespace rwflow::detail::net {

struct Taint;

/// What one rank knows of a distributed buffer. Only the thread that pushes touches it.
struct Spread {
    std::shared_ptr<const void> communicator;
    std::uint64_t id = 0;
    int owner = 0;
    std::size_t size_bytes = 0;
    std::string name;
    /// On the owner, the buffer. Elsewhere a copy of the current version, or empty.
    BufferRange local;
    std::vector<int> holders;  // On the owner: the ranks that have been sent the current version.
    std::vector<Var> sends;    // What those sends write, if no thread polls and `host_read` must see them through.
    std::shared_ptr<Taint> taint;
    std::shared_ptr<Taint> taint_before_commutes;  // Set during a run of commutes.
    // For the advice on poison: the latest call that has written it, or 0 once it is healed; and a filter of the
    // operations that its value comes from.
    std::uint64_t written_at = 0;
    std::uint64_t lineage = 0;
};

struct SpreadUse {
    Spread* spread = nullptr;
    AccessMode mode = AccessMode::read;
    SourceLocation location{};
};

template <class T>
struct SpreadAccess : SpreadUse {};

struct Spreads;

}  // namespace rwflow::detail::net

namespace rwflow::mpi {

/// An array of `T` with an owning rank, from `Communicator::buffer`. Copies refer to the same elements.
/// A rank may drop it at any time, whatever the others do. That frees what this rank holds of it (rule 14).
template <class T>
class Distributed {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_const_v<T>, "elements are sent as bytes");

public:
    /// Refers to no buffer. A `Communicator` refuses it with `std::invalid_argument`.
    Distributed() noexcept = default;

    /// The rank that holds it, and runs its writers; -1 for an empty handle.
    [[nodiscard]] int owner() const noexcept { return spread_ != nullptr ? spread_->owner : -1; }
    /// The number of elements.
    [[nodiscard]] std::size_t size() const noexcept { return spread_ != nullptr ? spread_->size_bytes / sizeof(T) : 0; }

    explicit operator bool() const noexcept { return spread_ != nullptr; }

private:
    friend struct detail::net::Spreads;
    std::shared_ptr<detail::net::Spread> spread_;
};

}  // namespace rwflow::mpi

namespace rwflow::detail::net {

struct Spreads {
    template <class T>
    static mpi::Distributed<T> make(std::shared_ptr<Spread>&& spread) noexcept {
        mpi::Distributed<T> made;
        made.spread_ = std::move(spread);
        return made;
    }
    template <class T>
    static SpreadUse use(const mpi::Distributed<T>& buffer, AccessMode mode, Caller caller) noexcept {
        return {buffer.spread_.get(), mode, caller.location};
    }
};

}  // namespace rwflow::detail::net

namespace rwflow::mpi {

/// As for a `Buffer`, and the body gets the same views.
template <class T>
detail::net::SpreadAccess<const T> read(const Distributed<T>& buffer, detail::Caller caller = detail::here()) noexcept {
    return {detail::net::Spreads::use(buffer, AccessMode::read, caller)};
}
/// As for a `Buffer`.
template <class T>
detail::net::SpreadAccess<T> write(const Distributed<T>& buffer, detail::Caller caller = detail::here()) noexcept {
    return {detail::net::Spreads::use(buffer, AccessMode::write, caller)};
}
/// As for a `Buffer`.
template <class T>
detail::net::SpreadAccess<T> overwrite(const Distributed<T>& buffer, detail::Caller caller = detail::here()) noexcept {
    return {detail::net::Spreads::use(buffer, AccessMode::overwrite, caller)};
}
/// As for a `Buffer`.
template <class T>
detail::net::SpreadAccess<T> commute(const Distributed<T>& buffer, detail::Caller caller = detail::here()) noexcept {
    return {detail::net::Spreads::use(buffer, AccessMode::commute, caller)};
}

}  // namespace rwflow::mpi
