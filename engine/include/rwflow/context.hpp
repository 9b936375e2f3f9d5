// What a running body can ask the engine.
//
//     engine.push([&](rwflow::Context& context) {
//         std::span<std::byte> block = context.scratch(1 << 20);
//         while (!context.cancelled() && copy_next(block)) {}
//     }, {rwflow::write(file)}, {.group = download});
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <rwflow/detail/fwd.hpp>
#include <rwflow/device.hpp>
#include <rwflow/gpu.hpp>
#include <span>

namespace rwflow {

/// Given to a body that takes it, and valid until that body returns, or its `Task` ends.
class RWFLOW_API Context {
public:
    Context(const Context&) = delete;
    Context& operator=(const Context&) = delete;

    /// The index of the calling thread, which no other running thread of the engine has.
    /// It is below `Engine::workers()`, except on the blocking lane, on a GPU's worker, and on a thread that
    /// substitutes for a worker whose operation waits.
    [[nodiscard]] int worker() const noexcept;

    /// `PushOptions::device`.
    [[nodiscard]] Device device() const noexcept;
    /// On a GPU, where the body must put all its device work; that GPU is the thread's current one. Otherwise null.
    [[nodiscard]] Stream stream() const noexcept;

    /// Whether a group of this operation has been cancelled (rule 10).
    [[nodiscard]] bool cancelled() const noexcept;

    /// For a push marked `always`: the `OpError` that would have skipped it. Otherwise null.
    [[nodiscard]] std::exception_ptr error() const;

    /// In a `Replay`, how many launches came before this one. Otherwise 0.
    [[nodiscard]] std::uint64_t launch() const noexcept;

    /// Uninitialised memory, aligned to 64 bytes, that is yours until the body returns (inside
    /// `parallel_for`, until the call of the loop's function returns). The thread reuses it, and gives all
    /// but 1 MiB back when it is idle. A coroutine gets new memory, which it keeps until its operation ends.
    [[nodiscard]] std::span<std::byte> scratch(std::size_t size_bytes);

private:
    friend struct detail::Frame;
    explicit Context(detail::Frame& frame) noexcept : frame_{frame} {}
    ~Context() = default;

    detail::Frame& frame_;
};

}  // namespace rwflow
