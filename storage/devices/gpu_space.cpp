#include "storage/devices/gpu_space.hpp"

#include "engine/extension.hpp"
#include "storage/devices/budget.hpp"
#include "storage/pool/gpu_resources.hpp"

namespace rwflow::detail {
namespace {

// So many of the newest retired blocks are looked at for one to reuse.
constexpr std::size_t quick_search = 64;
// While nobody waits for room, releasing stops after so many that are still in use.
constexpr std::size_t most_passed_over = 4;

}  // namespace

void wake(Core& core, Parked parked) noexcept {
    if (parked.signal != nullptr) {
        core.executor().raise(*parked.signal);
    } else {
        core.executor().submit(std::array{parked.staging->operation}, core.own_runner(), Executor::Source::released);
    }
}

GpuSpace::GpuSpace(Core& core, Gpu& on, std::size_t budget_bytes, bool pooled)
    : gpu{on},
      limit_bytes{budget_bytes},
      pool{gpu_memory(on), {.limit_bytes = budget_bytes, .pooled = pooled}},
      core_{core},
      pooled_{pooled} {}

// Every operation and copy keeps the storage alive, so all marks have settled.
GpuSpace::~GpuSpace() {
    for (const RetiredBlock& block : retired_) {
        pool.release(block.start, block.size_bytes, block.alignment_bytes);
    }
}

std::size_t GpuSpace::alignment_of(const BufferState& buffer) noexcept {
    return std::max<std::size_t>(buffer.alignment_bytes, gpu_alignment_bytes);
}

void GpuSpace::install(Replica& replica, std::byte* block, Marks inherited) noexcept {
    replica.block.store(block, std::memory_order_release);
    replica.gpu->used = inherited;
    replica.gpu->inherited = std::move(inherited);
    replica.gpu->written.clear();
    touch(replica);
}

bool GpuSpace::reuse(Replica& replica, const GpuStream* stream) noexcept {
    const auto is_safe = [&](Mark mark) { return stream == nullptr || mark.stream == stream || mark.settled(); };
    const auto fits = [&](const RetiredBlock& block) {
        return block.size_bytes == replica.buffer.size_bytes && block.alignment_bytes == alignment_of(replica.buffer) &&
               std::ranges::all_of(block.marks, is_safe);
    };
    const std::size_t count = !pooled_ ? 0 : std::min(retired_.size(), stream != nullptr ? quick_search : SIZE_MAX);
    const auto last = retired_.rbegin() + static_cast<std::ptrdiff_t>(count);
    const auto found = std::find_if(retired_.rbegin(), last, fits);
    if (found == last) {
        return false;
    }
    retired_bytes_.fetch_sub(found->size_bytes, std::memory_order_relaxed);
    install(replica, found->start, std::move(found->marks));
    retired_.erase(std::next(found).base());
    return true;
}

void GpuSpace::retire(Replica& replica) noexcept {
    if (std::byte* block = replica.block.exchange(nullptr, std::memory_order_relaxed)) {
        retired_.push_back(
            {block, replica.buffer.size_bytes, alignment_of(replica.buffer), std::move(replica.gpu->used)});
        retired_bytes_.fetch_add(replica.buffer.size_bytes, std::memory_order_relaxed);
        replica.arrivals.visit({0, replica.buffer.size_bytes}, [&](ByteRange, Mark mark) {
            if (!mark.is_on(gpu)) {
                replica.buffer.residency().keep_order_after(mark);
            }
            return true;
        });
        set_leaving(replica, false);
        unlink(replica);
        note_change();
    }
}

std::vector<RetiredBlock> GpuSpace::take_settled() {
    std::vector<RetiredBlock> settled;
    std::size_t kept = 0;
    std::size_t index = 0;
    for (; index < retired_.size() && (kept < most_passed_over || has_line()); ++index) {
        if (retired_[index].marks.settled()) {
            settled.push_back(std::move(retired_[index]));
        } else if (kept++ != index) {
            retired_[kept - 1] = std::move(retired_[index]);
        }
    }
    retired_.erase(retired_.begin() + static_cast<std::ptrdiff_t>(kept),
                   retired_.begin() + static_cast<std::ptrdiff_t>(index));
    return settled;
}

void GpuSpace::note_released(std::size_t size_bytes) noexcept {
    retired_bytes_.fetch_sub(size_bytes, std::memory_order_relaxed);
    note_change();
}

void GpuSpace::unlink(Replica& replica) noexcept {
    GpuReplica& links = *replica.gpu;
    if (links.older != nullptr || oldest_ == &replica) {
        (links.older != nullptr ? links.older->gpu->newer : oldest_) = links.newer;
        (links.newer != nullptr ? links.newer->gpu->older : newest_) = links.older;
        links.older = links.newer = nullptr;
    }
}

void GpuSpace::touch(Replica& replica) noexcept {
    unlink(replica);
    replica.gpu->older = newest_;
    (newest_ != nullptr ? newest_->gpu->newer : oldest_) = &replica;
    newest_ = &replica;
}

void GpuSpace::set_leaving(Replica& replica, bool leaving) noexcept {
    if (std::exchange(replica.gpu->leaving, leaving) == leaving) {
        return;
    }
    if (leaving) {
        leaving_bytes_ += replica.buffer.size_bytes;
        unlink(replica);  // So that the search for more does not pass it again and again.
        return;
    }
    leaving_bytes_ -= replica.buffer.size_bytes;
    if (replica.gpu->older == nullptr && oldest_ != &replica) {  // Unless it has been used since.
        replica.gpu->newer = oldest_;
        (oldest_ != nullptr ? oldest_->gpu->older : newest_) = &replica;
        oldest_ = &replica;
    }
    note_change();
}

OutOfMemory GpuSpace::refusal(const BufferState& wanted, const std::string& reason) const {
    std::vector<const Replica*> live;
    for (const Replica* each = oldest_; each != nullptr; each = each->gpu->newer) {
        live.push_back(each);
    }
    return {"cannot allocate " + std::to_string(wanted.size_bytes) + " bytes for " + wanted.label() + " on " +
                device_label(first_gpu + gpu.info.index) + ": " +
                (limit_bytes != 0 ? "the budget is " + std::to_string(limit_bytes) + " bytes" : "the GPU has no room") +
                ", and " + describe_use(std::move(live)) + ". " + reason,
            wanted.size_bytes, limit_bytes};
}

void GpuSpace::note_change() noexcept {
    ++changes_;
    if (has_line()) {
        line_.front().give_up_at = never;
        wake_first();
    }
}

void GpuSpace::wake_first() noexcept {
    if (has_line() && std::exchange(line_.front().asleep, false)) {
        wake(core_, line_.front().parked);
    }
}

std::deque<GpuSpace::Place>::iterator GpuSpace::place_of(const Staging& staging) noexcept {
    return std::ranges::find(line_, &staging, [](const Place& each) { return each.parked.staging; });
}

bool GpuSpace::enter_line(Parked self) {
    if (!self.staging->in_line) {
        self.signal != nullptr ? line_.push_front({self}) : line_.push_back({self});
        self.staging->in_line = true;
        if (self.signal == nullptr) {
            line_.back().asleep = line_.size() > 1;
            return line_.size() == 1;
        }
    }
    const auto place = place_of(*self.staging);
    place->asleep = place != line_.begin();
    return place == line_.begin();
}

bool GpuSpace::sleep(const Staging& staging, bool held_up) noexcept {
    Place& place = *place_of(staging);
    if (!held_up) {
        place.give_up_at = never;
    } else if (place.give_up_at == never) {
        place.give_up_at = deadline_after(4 * std::chrono::duration<double>{core_.options.stall_interval});
    } else if (has_passed(place.give_up_at)) {
        return false;
    }
    place.asleep = true;
    return true;
}

void GpuSpace::leave_line(Staging& staging) noexcept {
    if (std::exchange(staging.in_line, false)) {
        line_.erase(place_of(staging));
        wake_first();
    }
}

bool GpuSpace::wake_if_held_up() noexcept {
    const bool held_up = has_line() && line_.front().give_up_at != never;
    if (held_up) {
        wake_first();
    }
    return held_up;
}

}  // namespace rwflow::detail
