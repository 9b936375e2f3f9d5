// What bodies do inside themselves: they push, wait, await and fork. Each function gives a hash of what it has seen.
#pragma once

#include <rwflow/storage.hpp>
#include <rwflow/task.hpp>

namespace rwflow::stress {

/// Pushes writers of a value of its own, and waits for them. See `nested_count`.
std::uint64_t nest(Engine& engine, std::uint64_t value, unsigned depth);
/// The same with coroutines, each of which awaits a variable, a group, or a buffer if `storage` is given.
Task<std::uint64_t> await_nested(Engine& engine, Storage* storage, std::uint64_t value, unsigned depth);
/// Pushes `fork_inputs` operations, and forks a tree of tasks whose leaves await those. See `branch_count`.
Task<std::uint64_t> fork_tree(Engine& engine, std::uint64_t value, unsigned depth);

}  // namespace rwflow::stress
