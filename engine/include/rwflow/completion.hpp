// Operations that go on after their body has returned.
//
//     engine.push_async([&](rwflow::Completion done) {
//         socket.on_reply([done = std::move(done)]() mutable { done.finish(); });
//     }, {rwflow::overwrite(reply)});
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <rwflow/detail/fwd.hpp>

namespace rwflow {

/// The right to end one asynchronous operation. Any thread may use it, also after the engine is gone.
///
/// The first `finish` or `fail` settles it; later calls do nothing. Dropping it unsettled fails the
/// operation with `Abandoned`. The operation's closure lives until it is settled, so the closure must
/// not be its only owner.
class RWFLOW_API Completion {
public:
    Completion() noexcept = default;
    Completion(Completion&& other) noexcept = default;
    Completion& operator=(Completion&& other) noexcept;
    ~Completion();

    void finish() noexcept;
    /// A null `error` fails the operation too, with `Abandoned`.
    void fail(std::exception_ptr error) noexcept;

    /// True until it is settled through this handle, or moved from.
    explicit operator bool() const noexcept { return core_ != nullptr; }

private:
    friend struct detail::Internals;
    void settle(std::exception_ptr error) noexcept;

    std::shared_ptr<detail::Core> core_;
    detail::Operation* operation_ = nullptr;
    std::uint64_t key_ = 0;
};

}  // namespace rwflow
