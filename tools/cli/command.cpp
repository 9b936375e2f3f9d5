#include "tools/cli/command.hpp"

#include <algorithm>
#include <string_view>
#include <utility>

namespace rwflow::cli {
namespace {

const Registration*& latest() noexcept {
    static const Registration* registration = nullptr;
    return registration;
}

}  // namespace

Registration::Registration(const char* command_name, const char* one_line_summary, const char* usage_examples,
                           Factory factory) noexcept
    : name{command_name},
      summary{one_line_summary},
      examples{usage_examples},
      create{factory},
      next_{std::exchange(latest(), this)} {}

std::vector<const Registration*> Registration::all() {
    std::vector<const Registration*> result;
    for (const Registration* entry = latest(); entry != nullptr; entry = entry->next_) {
        result.push_back(entry);
    }
    std::sort(result.begin(), result.end(),
              [](const Registration* a, const Registration* b) { return std::string_view{a->name} < b->name; });
    return result;
}

}  // namespace rwflow::cli
