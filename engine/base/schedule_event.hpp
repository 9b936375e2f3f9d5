// A point at which a schedule has a choice.
#pragma once

#include <string>

namespace rwflow::detail {

// Note [Naming events]
// A name must mean the same in every order, which a place in push order does not once bodies push.
//   3        the start of the third operation that the host thread, which made the engine, has pushed
//   3.1      of the first that this one pushed
//   3+2      its body goes on after its second wait
//   host3    the host thread goes on after its third push; `host3+1`, after the first wait since then
//   t17.3    `3` for another thread; `hostt17.3` is its `host3`
//   2:3      any of these, in the second engine that the process made
// Only waits that did not time out are counted.
struct ScheduleEvent {
    std::string id{};
    std::string name{};
    std::string location{};
    std::string detail{};        // Printable: what an operation declared, or what a wait was for.
    bool names_buffers = false;  // Not kept in files.
};

}  // namespace rwflow::detail
