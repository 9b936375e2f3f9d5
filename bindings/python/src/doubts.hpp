// Makes the poison on foreign memory last exactly as long as the owner of that memory.
//
// Note [Doubts]
// The engine forgets the poison of an address with the last variable that covers it, and an operation drops its
// variables when it ends. So an operation that may have failed hands the variables that it writes to `Doubts`.
// 1. A variable is kept until it is found to be healed, or until the owner of its memory dies.
// 2. A weak reference reports that death before the memory is freed. `clear_error` is then pushed on the variable: that
//    step follows the failing operation, which may not have ended yet, and precedes every push on the reused memory.
// 3. A bytearray has no weak references, and may move. So it is kept alive, and looked at before each new view.
// 4. Any other owner without weak references is kept alive until its memory is healed.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>

#include "bindings/python/src/foreign_memory.hpp"

namespace rwflow::python {

/// The GIL guards it, but any thread may destroy it. It holds no Python object that keeps an engine open.
class Doubts : public std::enable_shared_from_this<Doubts> {
public:
    explicit Doubts(const Engine& engine) noexcept;

    /// `view` is an object on the variable's memory. No other member runs Python code.
    void keep(const Var& var, nb::handle view);
    /// Whether memory of that owner may still be poisoned.
    [[nodiscard]] bool has_any_about(nb::handle owner);
    /// Looks at the next few variables, and goes on for as long as it finds healed ones.
    void drop_healed();
    /// Heals the memory that bytearrays have given up. Call it before an address is named, since that may reuse it.
    void check_bytearrays();

private:
    struct Watched {
        Kept watch;  // What `_support.watch` gives.
        std::list<Var> vars{};
        Region addresses{};  // Of a bytearray, when it was last looked at.
    };
    using Owners = std::map<PyObject*, Watched>;

    void add(Owners::iterator owner, const Var& var);
    void erase(Owners::iterator owner) noexcept;
    bool drop_healed_of(Owners::iterator owner);
    [[nodiscard]] bool is_healed(const Var& var) const;
    void note_death(PyObject* owner);
    [[nodiscard]] Owners::iterator find_other_owner(const Var& var);
    void trim(Owners::iterator bytearray, const Region& left);

    std::shared_ptr<detail::Core> core_;
    Owners owners_;
    std::set<std::pair<const detail::Variable*, PyObject*>> kept_;  // Each variable of `owners_`, with its owner.
    std::set<PyObject*> bytearrays_;
    PyObject* last_looked_at_ = nullptr;
};

}  // namespace rwflow::python
