#include "engine/cuda/gpu.hpp"

#include <map>
#include <rwflow/device.hpp>

#include "engine/base/scope_exit.hpp"
#include "engine/base/tuning.hpp"
#include "engine/cuda/discovery.hpp"

namespace rwflow::detail {
namespace {

// An error that outlasts this is sticky.
template <class Call>
int persist(Call&& call) noexcept {
    int code = call();
    for (int again = 0; again < 2 && code != cuda::success && code != cuda::not_ready; ++again) {
        code = call();
    }
    return code;
}

}  // namespace

CurrentGpu::CurrentGpu(int index) noexcept {
    if (cuda::get_device(former_) != cuda::success) {
        former_ = -1;
    }
    if (former_ == index) {
        former_ = -1;
    } else {
        error_ = persist([&] { return cuda::set_device(index); });
    }
}

CurrentGpu::~CurrentGpu() {
    if (former_ >= 0) {
        persist([&] { return cuda::set_device(former_); });
    }
}

Gpu::Gpu(int index, int compute_streams, bool waits_for_each, NameSuspect name_suspect)
    : info{usable_gpu(index)},
      synchronous{waits_for_each},
      name_suspect_{name_suspect},
      tracks_(first_compute_stream + compute_streams) {
    const CurrentGpu current{index};
    ScopeExit undo{[&] { destroy(); }};
    for (int count = 0; Track & track : tracks_) {
        track.stream.gpu = this;
        track.stream.index = count++;
        track.followed.resize(tracks_.size());
        Stream handle = nullptr;
        if (const int code = current.error() != cuda::success ? current.error() : cuda::create_stream(handle)) {
            throw gpu_error("cannot use " + device_label(first_gpu + index), code);
        }
        track.stream.handle = handle;
    }
    undo.dismiss();
}

Gpu::~Gpu() {
    const CurrentGpu current{info.index};
    destroy();
}

// Errors are ignored: the GPU may be lost, or the runtime unloading.
void Gpu::destroy() noexcept {
    for (Track& track : tracks_) {
        for (const Recorded& each : track.events) {
            cuda::destroy_event(each.event);
        }
        if (track.stream.handle != nullptr) {
            cuda::destroy_stream(track.stream.handle);
        }
    }
    std::ranges::for_each(spare_events_, cuda::destroy_event);
}

Gpu::Track& Gpu::quietest(std::span<Track> tracks) noexcept {
    const auto load = [](const Track& each) {
        return each.issued - each.stream.passed.load(std::memory_order_relaxed);
    };
    const std::size_t start = turn_++;
    Track* best = &tracks[start % tracks.size()];
    for (std::size_t step = 1; step < tracks.size(); ++step) {
        Track& other = tracks[(start + step) % tracks.size()];
        best = load(other) < load(*best) ? &other : best;
    }
    return *best;
}

GpuStream& Gpu::quietest_stream() noexcept {
    const Lock lock{mutex_};
    return quietest(std::span{tracks_}.subspan(first_compute_stream)).stream;
}

bool Gpu::continue_from(Mark mark) noexcept {
    if (!mark.is_on(*this) || mark.stream->index < static_cast<int>(first_compute_stream)) {
        return false;
    }
    const Lock lock{mutex_};
    Track& track = tracks_[mark.stream->index];
    const std::size_t bit = mark.position % track.continued.size();
    if (track.issued - mark.position >= track.continued.size() || track.continued[bit]) {
        return false;
    }
    track.continued[bit] = true;
    return true;
}

void Gpu::follow(GpuStream& stream, Mark mark) noexcept {
    if (mark.stream == &stream || mark.settled()) {
        return;
    }
    Lock lock{mutex_};
    Track& track = tracks_[stream.index];
    if (mark.is_on(*this) && track.followed[mark.stream->index] >= mark.position) {
        return;
    }
    record(track);  // Or the end of what is on it already would be seen only after this wait.
    if (mark.is_on(*this)) {
        track.followed[mark.stream->index] = wait_for(stream.handle, mark);
    } else {
        lock.unlock();
        mark.stream->gpu->lead(stream.handle, mark);
    }
}

void Gpu::lead(Stream stream, Mark mark) noexcept {
    const Lock lock{mutex_};
    wait_for(stream, mark);
}

// Returns the position that the waiter now follows.
std::uint64_t Gpu::wait_for(Stream waiter, Mark mark) noexcept {
    Track& track = tracks_[mark.stream->index];
    if (track.recorded < mark.position) {
        record(track);
    }
    if (mark.settled()) {
        return mark.position;
    }
    // The wait takes a snapshot, so the event may be recorded again as soon as it has passed.
    const Recorded first = *std::ranges::lower_bound(track.events, mark.position, {}, &Recorded::position);
    if (cuda::wait_for_event(waiter, first.event) != cuda::success) {
        wait_on_host(track);
    }
    return first.position;
}

Mark Gpu::advance(Track& track) noexcept {
    ++track.issued;
    track.continued[track.issued % track.continued.size()] = false;
    return {&track.stream, track.issued};
}

void Gpu::record(Track& track) noexcept {
    if (std::exchange(track.recorded, track.issued) == track.issued || Mark{&track.stream, track.issued}.settled()) {
        return;
    }
    if (spare_events_.empty()) {
        const CurrentGpu current{info.index};
        if (Event made = nullptr; current.error() == cuda::success && cuda::create_event(made) == cuda::success) {
            spare_events_.push_back(made);
        }
    }
    if (spare_events_.empty() || cuda::record_event(spare_events_.back(), track.stream.handle) != cuda::success) {
        wait_on_host(track);
        return;
    }
    track.events.push_back({track.issued, spare_events_.back()});
    spare_events_.pop_back();
}

Mark Gpu::end_work(GpuStream& stream, Operation& operation, bool needs_event) noexcept {
    const Lock lock{mutex_};
    Track& track = tracks_[stream.index];
    const Mark mark = advance(track);
    track.watches.push_back({mark, &operation});
    if (!synchronous && (needs_event || track.issued - track.recorded >= tuning::gpu_ops_per_event)) {
        record(track);
    }
    return mark;
}

Mark Gpu::end_copy(GpuStream& stream) noexcept {
    Lock lock{mutex_};
    Track& track = tracks_[stream.index];
    const Mark mark = advance(track);
    if (synchronous) {
        lock.unlock();
        synchronize(stream);
    } else {
        record(track);
    }
    return mark;
}

Mark Gpu::copy(GpuStream& stream, const cuda::Copy& copy) {
    const CurrentGpu current{info.index};
    if (const int code = cuda::copy(copy, stream.handle)) {  // Without the lock: with pageable memory it blocks.
        throw diagnose("cannot copy " + std::to_string(copy.rows * copy.size_bytes) + " bytes", code);
    }
    return end_copy(stream);
}

// On a stream of its own, since the operation that will stand for the event is issued later.
Mark Gpu::adopt(Event event) {
    const CurrentGpu current{info.index};
    poll();  // Without a worker, nobody else would take back the events of earlier gates.
    Lock lock{mutex_};
    Track& track = quietest(std::span{tracks_}.subspan(first_gate_stream, first_compute_stream - first_gate_stream));
    if (const int code = cuda::wait_for_event(track.stream.handle, event)) {
        lock.unlock();
        throw diagnose("cannot wait for the event", code);
    }
    const Mark mark = advance(track);
    record(track);
    return mark;
}

void Gpu::watch(Watch watch) noexcept {
    {
        const Lock lock{mutex_};
        auto& watches = tracks_[watch.mark.stream->index].watches;
        const auto place = std::ranges::upper_bound(watches, watch.mark.position, {},
                                                    [](const Watch& each) { return each.mark.position; });
        watches.insert(place, std::move(watch));
    }
    doorbell.ring();
}

void Gpu::flush() noexcept {
    const Lock lock{mutex_};
    for (Track& track : tracks_) {
        record(track);
    }
}

bool Gpu::poll() noexcept {
    const Lock lock{mutex_};
    bool watched = false;
    for (Track& track : tracks_) {
        watched |= !track.watches.empty();
        while (!track.events.empty() && !lost()) {
            const int code = cuda::query_event(track.events.front().event);
            if (code == cuda::not_ready) {
                break;
            }
            code == cuda::success ? pass(track, track.events.front().position) : wait_on_host(track);
        }
    }
    return watched;
}

void Gpu::pass(Track& track, std::uint64_t position) noexcept {
    for (; !track.events.empty() && track.events.front().position <= position; track.events.pop_front()) {
        spare_events_.push_back(track.events.front().event);
    }
    if (position > track.stream.passed.load(std::memory_order_relaxed)) {
        track.stream.passed.store(position, std::memory_order_release);
    }
}

std::optional<Watch> Gpu::take_settled() noexcept {
    const Lock lock{mutex_};
    for (Track& track : tracks_) {
        if (!track.watches.empty() && track.watches.front().mark.settled()) {
            std::optional taken{std::move(track.watches.front())};
            track.watches.pop_front();
            return taken;
        }
    }
    return std::nullopt;
}

void Gpu::synchronize(GpuStream& stream) noexcept {
    Lock lock{mutex_};
    Track& track = tracks_[stream.index];
    const std::uint64_t position = track.issued;
    lock.unlock();
    const int code = lost() ? cuda::success : persist([&] { return cuda::synchronize_stream(stream.handle); });
    lock.lock();
    conclude_wait(track, position, code);
}

void Gpu::wait_on_host(Track& track) noexcept {
    conclude_wait(track, track.issued, persist([&] { return cuda::synchronize_stream(track.stream.handle); }));
}

void Gpu::conclude_wait(Track& track, std::uint64_t position, int code) noexcept {
    if (code != cuda::success) {
        lose(code);
    } else if (!lost()) {
        pass(track, position);
    }
    doorbell.ring();
}

GpuError Gpu::diagnose(const std::string& what, int code) {
    const int state = lost() ? cuda::success : persist([&] { return cuda::query_stream(copies_in().handle); });
    if (state != cuda::success && state != cuda::not_ready) {
        const Lock lock{mutex_};
        lose(state);
        doorbell.ring();
    }
    return lost() ? loss() : gpu_error(what + " on " + device_label(first_gpu + info.index), code);
}

void Gpu::lose(int code) noexcept {
    if (lost()) {
        return;
    }
    loss_code_ = code;
    loss_message_ = device_label(first_gpu + info.index) + " is lost: " + cuda::error_text(code) + ". " +
                    name_suspects() + " The GPU stays unusable until the process restarts.";
    for (Track& track : tracks_) {  // The first one first: who sees any lost may ask for the message.
        track.stream.lost.store(true, std::memory_order_release);
    }
}

// A loop puts many operations in flight from one line, so those that look alike are named once.
std::string Gpu::name_suspects() const {
    constexpr std::size_t max_listed = 16;
    std::map<std::uint64_t, std::string> in_flight;
    for (const Track& track : tracks_) {
        for (const Watch& watch : track.watches) {
            if (watch.operation != nullptr && !watch.mark.passed()) {
                if (auto suspect = name_suspect_(*watch.operation, *this)) {
                    in_flight.emplace(suspect->seq, std::move(suspect->label));
                }
            }
        }
    }
    if (in_flight.empty()) {
        return "No operation was in flight there, so the cause is a copy, or work outside the engine.";
    }
    if (in_flight.size() == 1) {
        return "Only operation " + in_flight.begin()->second + " was in flight there.";
    }
    std::vector<std::pair<std::string, std::size_t>> listed;
    std::size_t others = 0;
    for (const auto& [seq, label] : in_flight) {
        const auto same = std::ranges::find(listed, label, &decltype(listed)::value_type::first);
        if (same != listed.end()) {
            ++same->second;
        } else if (listed.size() < max_listed) {
            listed.emplace_back(label, 1);
        } else {
            ++others;
        }
    }
    std::string text;
    for (const auto& [label, count] : listed) {
        text.append(text.empty() ? "" : ", ").append(label);
        if (count > 1) {
            text.append(" ").append(std::to_string(count)).append(" times");
        }
    }
    return "The suspects are the " + std::to_string(in_flight.size()) + " operations that were in flight: " + text +
           (others != 0 ? " and " + std::to_string(others) + " more" : "") +
           ". Run again with RWFLOW_GPU_SYNC=1 to name the one at fault.";
}

// A copy of the text, so that no two exceptions share it.
GpuError Gpu::loss() const {
    if (inherited_) {
        return GpuError{"cannot use " + device_label(first_gpu + info.index) +
                        ": this process was forked after CUDA had started. Fork first, or spawn."};
    }
    return GpuError{loss_message_, loss_code_};
}

void Gpu::recover_in_child() noexcept {
    inherited_ = true;
    for (Track& track : tracks_) {
        track.stream.lost.store(true, std::memory_order_relaxed);
    }
}

}  // namespace rwflow::detail
