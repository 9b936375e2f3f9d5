// A parallel loop inside an operation, on the engine's own workers.
//
//     engine.push([&] {
//         rwflow::parallel_for(0, x.size(), [&](std::size_t i) { y[i] = f(x[i]); });
//     }, {rwflow::read(x_var), rwflow::overwrite(y_var)});
#pragma once

#include <cstddef>
#include <rwflow/task.hpp>
#include <type_traits>

namespace rwflow {
namespace detail {

struct LoopBody {
    void (*invoke)(const void* function, std::size_t first, std::size_t last);
    const void* function;
};

RWFLOW_API void run_loop(std::size_t first, std::size_t last, std::size_t grain, LoopBody body);

}  // namespace detail

/// Calls `function(i)` for each index in [first, last), or `function(begin, end)` for ranges that cover
/// it. A range of at most `grain` indexes is not split further.
///
/// Workers that are idle take part; no thread is started, and no other operation runs nested in the
/// loop. Outside an operation, inside a `capture`, and on the serial and seeded executors, the caller runs it alone.
/// If calls throw, the rest may be left out, and one of the exceptions is rethrown.
template <class Function>
void parallel_for(std::size_t first, std::size_t last, Function&& function, std::size_t grain = 1) {
    const auto range = [&function](std::size_t begin, std::size_t end) {
        if constexpr (std::is_invocable_v<Function&, std::size_t, std::size_t>) {
            static_assert(!detail::ReturnsTask<Function&, std::size_t, std::size_t>, "fork tasks with rwflow::all");
            function(begin, end);
        } else {
            static_assert(!detail::ReturnsTask<Function&, std::size_t>, "fork tasks with rwflow::all");
            for (std::size_t index = begin; index < end; ++index) {
                function(index);
            }
        }
    };
    const auto invoke = [](const void* erased, std::size_t begin, std::size_t end) {
        (*static_cast<decltype(&range)>(erased))(begin, end);
    };
    detail::run_loop(first, last, grain, {invoke, &range});
}

}  // namespace rwflow
