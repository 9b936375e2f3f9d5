// The name of the operations that write a buffer's changes to its file. Whether one is pushed depends on what has been
// evicted, so injected faults neither hit nor count them.
#pragma once

namespace rwflow::detail {

inline constexpr const char* write_back_name = "write back";

}  // namespace rwflow::detail
