// A budget's errors and warnings.
#include <algorithm>
#include <rwflow/pool.hpp>

#include "storage/devices/budget_requests.hpp"

namespace rwflow::detail {
namespace {

constexpr std::size_t listed_buffers = 5;

std::size_t narrowed(Wide bytes) noexcept { return static_cast<std::size_t>(std::min<Wide>(bytes, SIZE_MAX)); }

std::string in_words(Wide bytes) { return std::to_string(narrowed(bytes)) + " bytes"; }

std::string describe_objects(const std::map<const BufferState*, std::size_t>& objects) {
    std::vector<std::pair<const BufferState*, std::size_t>> largest(std::min(objects.size(), listed_buffers));
    const auto key = [](const auto& each) { return std::pair{SIZE_MAX - each.second, each.first->id}; };
    std::partial_sort_copy(objects.begin(), objects.end(), largest.begin(), largest.end(),
                           [&](const auto& a, const auto& b) { return key(a) < key(b); });
    std::string text;
    for (const auto& [object, size_bytes] : largest) {
        text += (text.empty() ? ": " : ", ") + object->label() + " (" + in_words(size_bytes) + ")";
    }
    return text;
}

}  // namespace

std::string describe_use(std::vector<const Replica*> live, std::size_t other_bytes) {
    Wide used_bytes = other_bytes;
    for (const Replica* each : live) {
        used_bytes += each->buffer.size_bytes;
    }
    const auto listed = live.begin() + static_cast<std::ptrdiff_t>(std::min(live.size(), listed_buffers));
    std::partial_sort(live.begin(), listed, live.end(), [](const Replica* a, const Replica* b) {
        return std::tie(b->buffer.size_bytes, a->buffer.name) < std::tie(a->buffer.size_bytes, b->buffer.name);
    });

    std::string text = in_words(used_bytes) + " are in use";
    for (auto each = live.begin(); each != listed; ++each) {
        text += (each == live.begin() ? ". The largest live buffers: " : ", ") + (*each)->buffer.label() + " (" +
                in_words((*each)->buffer.size_bytes) + ")";
    }
    return text;
}

OutOfMemory Budget::refusal_of(Replica& replica) {
    Request request{.single = &replica};
    if (replica.granted.load(std::memory_order_relaxed)) {
        request.exhausted_at = frees_;
    }
    return {explain(request), replica.buffer.size_bytes, limited() ? limit_bytes_ : 0};
}

void Budget::refuse(Request& request) noexcept {
    const Wide bytes = request.exhausted_at ? request.single->buffer.size_bytes : wanted_bytes(request);
    request.state = Request::State::refused;
    request.error =
        std::make_exception_ptr(OutOfMemory{explain(request), narrowed(bytes), limited() ? limit_bytes_ : 0});
}

std::string Budget::explain(const Request& request) {
    Wide bytes = 0;
    std::string names;
    std::size_t count = 0;
    const auto add = [&](const Replica& replica) {
        bytes += replica.buffer.size_bytes;
        names += ++count > listed_buffers ? "" : (count > 1 ? ", " : "") + replica.buffer.label();
    };
    request.exhausted_at ? add(*request.single) : for_each_wanted(request, add);

    std::vector<const Replica*> live;
    std::ranges::copy_if(granted_, std::back_inserter(live),
                         [&](const Replica* each) { return each != request.single; });
    std::size_t other_bytes = narrowed(object_bytes_);
    if (shared_pool_ != nullptr) {
        other_bytes = shared_pool_->statistics().live_bytes;
        std::erase_if(live, [](const Replica* each) { return each->buffer.size_bytes < always_counted_bytes; });
        for (const Replica* each : live) {
            other_bytes -= std::min(other_bytes, each->buffer.size_bytes);
        }
    }
    std::string text = "cannot allocate " + in_words(bytes) + " for " + names +
                       (count > listed_buffers ? " and more" : "") + " on " + device_label_ + ": ";
    text += request.exhausted_at ? "its memory resource has no room. " : "";
    text += limited() ? "the budget is " + in_words(limit_bytes_) : "there is no budget";
    text += ", and " + describe_use(std::move(live), other_bytes);
    text += object_bytes_ != 0 ? ". Objects own " + in_words(object_bytes_) + describe_objects(objects_) : "";
    text += request.staging != nullptr && is_too_large(request) ? ". What the operation names does not fit together"
                                                                : future.describe_holders(request.staging);
    return text + (request.exhausted_at ? ". Drop buffers sooner." : ". Drop buffers sooner, or raise budget_bytes.");
}

std::string Budget::warning_for(Request& request) const {
    return std::exchange(request.warned, true)
               ? ""
               : "operation " + request.staging->operation->describe() + " waits for memory on " + device_label_ +
                     ", behind operations that wait for a Completion or a host guard";
}

}  // namespace rwflow::detail
