#include "engine/determinism/declared.hpp"

#include <algorithm>
#include <sstream>
#include <vector>

namespace rwflow::detail {
namespace {

constexpr std::size_t max_listed_accesses = 16;
constexpr std::string_view addresses_mark = " @[";

const char* name_of(AccessMode mode) noexcept {
    switch (mode) {
        case AccessMode::read:
            return "read";
        case AccessMode::overwrite:
            return "overwrite";
        case AccessMode::commute:
            return "commute";
        default:
            return "write";
    }
}

// A part counts from the first byte of its buffer.
std::string describe_use(Use use, bool with_addresses) {
    std::string text = name_of(use.mode()) + (' ' + use.variable().label());
    const Region whole = use.variable().extent();
    if (use.is_partial()) {
        text += ' ' + use.region()->moved_to(use.region()->begin - whole.begin).describe();
    } else if (with_addresses && use.variable().address != nullptr && !whole.empty()) {
        const std::string bytes = whole.describe();
        text.append(addresses_mark).append(std::to_string(whole.begin) + ' ' + std::to_string(whole.end - 1));
        text += (whole.is_range() ? "" : bytes.substr(bytes.find(" ("))) + ']';
    }
    return text;
}

struct WrapAddresses {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    std::string runs{};  // Of a box.
};

template <class Replace>
std::string replace_addresses(std::string_view accesses, const Replace& replace) {
    std::string text;
    while (true) {
        const std::size_t start = accesses.find(addresses_mark);
        const std::size_t end = accesses.find(']', start);
        if (end == std::string_view::npos) {
            return text.append(accesses);
        }
        const std::size_t inside = start + addresses_mark.size();
        std::istringstream words{std::string{accesses.substr(inside, end - inside)}};
        WrapAddresses found;
        const bool valid = static_cast<bool>(words >> found.first >> found.last);  // If not, it is part of a name.
        std::getline(words, found.runs);
        text.append(accesses.substr(0, valid ? start : inside)).append(valid ? replace(found) : "");
        accesses.remove_prefix(valid ? end + 1 : inside);
    }
}

}  // namespace

std::string list_accesses(const Operation& operation, bool with_addresses) {
    const auto uses = operation.uses();
    const std::size_t listed = std::min(uses.size(), max_listed_accesses);
    std::string text;
    for (const Use use : uses.first(listed)) {
        text += (text.empty() ? "" : ", ") + describe_use(use, with_addresses);
    }
    return listed == uses.size() ? text : text + " and " + std::to_string(uses.size() - listed) + " more";
}

std::string without_addresses(std::string_view accesses) {
    return replace_addresses(accesses, [](const WrapAddresses&) { return std::string{}; });
}

std::string without_numbers(std::string_view accesses) {
    std::string text;
    for (const char letter : accesses) {
        if (!text.ends_with('#') || letter < '0' || letter > '9') {
            text += letter;
        }
    }
    return text;
}

WrappedMemory::WrappedMemory(const Script& run) {
    std::vector<std::pair<std::uint64_t, std::uint64_t>> wraps;
    for (const ScheduleEvent& event : run.events) {
        replace_addresses(event.detail, [&](const WrapAddresses& each) {
            wraps.emplace_back(each.first, each.last);
            return std::string{};
        });
    }
    std::ranges::sort(wraps);
    std::uint64_t end = 0;
    for (const auto& [first, last] : wraps) {
        if (numbers_.empty() || first > end) {
            numbers_.emplace(first, 0);
        }
        end = std::max(end, last + 1);
    }
}

std::string WrappedMemory::with_offsets(std::string_view accesses) {
    return replace_addresses(accesses, [&](const WrapAddresses& each) {
        auto& [origin, number] = *std::prev(numbers_.upper_bound(each.first));
        number = number != 0 ? number : ++shown_;
        return " bytes " + std::to_string(each.first - origin) + " to " + std::to_string(each.last - origin) +
               each.runs + " of memory " + std::to_string(number);
    });
}

}  // namespace rwflow::detail
