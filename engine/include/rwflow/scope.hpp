// Keeps local data alive for the operations that use it, also when an exception leaves the block.
//
//     std::vector<int> numbers(1000);
//     rwflow::Scope scope{engine};  // After the data, so that it is destroyed first.
//     engine.push([&] { fill(numbers); }, {rwflow::overwrite(filled)});
//     may_throw();
#pragma once

#include <rwflow/detail/fwd.hpp>

namespace rwflow {

class Engine;
namespace detail {
class OpenScope;
}

/// Its destructor waits for what this thread has pushed to the engine since the constructor, and for all that those
/// operations push (rule 11). Scopes nest. Inside a body, a scope covers that body's pushes.
class RWFLOW_API Scope {
public:
    /// @throws std::logic_error  inside a capture or a coroutine.
    [[nodiscard]] explicit Scope(Engine& engine);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    /// Reports no error of an operation: those are left to other waits (rule 9). If the wait could never return, it
    /// logs why, cancels the operations that have not started, and waits for the others.
    ~Scope();

private:
    detail::OpenScope* state_;
};

}  // namespace rwflow
