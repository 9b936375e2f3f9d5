#include "engine/graph/operation.hpp"

#include "engine/base/text.hpp"
#include "engine/base/tuning.hpp"
#include "engine/cuda/discovery.hpp"

namespace rwflow::detail {

std::string_view Operation::name() const noexcept {
    if (has(has_extras) && extras->name_bytes != 0) {
        return {extras->text, extras->name_bytes};
    }
    return {short_name.data(), has(has_name) ? name_bytes : 0U};
}

std::string operation_label(std::string_view name, std::string_view file, int line, int device) {
    const std::string place = printable(file) + ':' + std::to_string(line) + ", " + device_label(device) + ')';
    return name.empty() ? '(' + place : quote(name) + " (" + place;
}

bool leads_to(const Operation& from, const Operation& to) noexcept {
    // Nothing that follows `from` can end, so no record on the way is recycled.
    std::array<const Operation*, tuning::help_edges> queue{&from};
    std::size_t size = 1;
    for (std::size_t index = 0; index < size; ++index) {
        const Operation& operation = *queue[index];
        if (&operation == &to) {
            return true;
        }
        const auto room = static_cast<std::uint32_t>(queue.size() - size);
        operation.for_each_successor(std::min(operation.successor_count(), room), [&](auto successors) {
            for (const Operation* successor : successors) {
                queue[size++] = successor;
            }
        });
    }
    return false;
}

}  // namespace rwflow::detail
