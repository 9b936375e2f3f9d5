#include "engine/run/frame.hpp"

namespace rwflow::detail {

bool is_in_operation(const Core& engine) noexcept { return Frame::find(engine) != nullptr; }

}  // namespace rwflow::detail
