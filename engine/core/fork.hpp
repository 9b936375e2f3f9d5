// Keeps engines usable in a forked child (rule 16). The list of engines is the library's only global state.
#pragma once

#include <exception>

namespace rwflow::detail {

class Core;
struct Operation;

class ForkHandler {
public:
    /// The first call installs the handler.
    static void add(Core& core);
    static void remove(Core& core) noexcept;

private:
    static void before() noexcept;
    static void in_parent() noexcept;
    static void in_child() noexcept;
    static void recover(Core& core);
    static void abandon(Core& core, Operation& operation, const std::exception_ptr& error);
};

}  // namespace rwflow::detail
