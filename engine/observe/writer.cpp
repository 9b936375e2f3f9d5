#include "engine/observe/writer.hpp"

#include <system_error>

#include "engine/base/cpu_grant.hpp"
#include "engine/base/process.hpp"
#include "engine/extension.hpp"
#include "engine/observe/region_words.hpp"
#include "engine/observe/thread_state.hpp"

namespace rwflow::detail::trace {
namespace {

// More operations than this that are pending at once get slices of no length, at their ends.
constexpr std::size_t max_pending_tracks = 64;
// How long a start waits for the note of its push, which is taken a moment after the operation can run.
constexpr std::int64_t patience_ns = 2'000'000'000;
// A look at a thread takes some microseconds. Where more threads run bodies, the rounds take turns among them.
constexpr std::size_t max_looks_per_round = 32;

template <class Number>
constexpr std::uint64_t as_word(Number number) noexcept {
    return static_cast<std::uint64_t>(number);
}

std::uint64_t ns_between(std::int64_t earlier, std::int64_t later) noexcept {
    return later > earlier ? as_word(later - earlier) : 0;
}

[[gnu::noinline]] Encoder with_rare_fields(Encoder out, const Traced::Rare& rare, std::int64_t start_ns) noexcept {
    out.unless_zero(field::parent, rare.parent);
    out.unless_zero(field::device, rare.device);
    out.unless_zero(field::ends_later, rare.ends_later ? 1 : 0);
    out.unless_zero(field::lane, rare.blocking ? 1 : 0);
    out.list(field::regions, rare.regions);
    if (rare.resources[0] != 0) {
        char* list = out.open(field::resources);
        for (const std::uint64_t resource : rare.resources) {
            resource != 0 ? out.varint(resource) : void();
        }
        out.close(list);
    }
    if (rare.held_by != Hold::none) {
        out.number(field::held_by, as_word(rare.held_by));
        out.number(field::since_held_ns, ns_between(rare.held_ns, start_ns));
        out.unless_zero(field::resource, rare.resource);
    }
    return out;
}

}  // namespace

Writer::Writer(const Core& core, const Destination& destination, const os::TickClock& clock)
    : clock_{clock},
      workers_{core.workers()},
      file_{destination},
      origin_{read_clocks()},
      round_{origin_},
      base_ticks_{origin_.ticks} {
    const std::chrono::nanoseconds wall_clock = std::chrono::system_clock::now().time_since_epoch();
    const auto rank = launcher_rank();
    file_.add_event({TraceFile::engine_track, 0}, proto::event::instant, {"rwflow"}, Event::header,
                    {{field::version, format_version},
                     {field::workers, as_word(workers_)},
                     {field::schedule, as_word(core.options.schedule)},
                     {field::granted_cpus, core.granted_cpus.size()},
                     {field::quota_millicpus, as_word(1000 * cgroup_cpu_quota().value_or(0))},
                     {field::machine_cpus, as_word(os::online_cpus())},
                     {field::max_pending_ops, core.options.max_pending_ops},
                     {field::blocking_threads, as_word(core.options.blocking_threads)},
                     {field::interpreter, has_interpreter() ? 1U : 0U},
                     {field::process, as_word(os::process_id())},
                     {field::wall_clock_ns, as_word(wall_clock.count())},
                     {rank ? unsigned{field::rank} : 0, rank.value_or(0)}},
                    printable(os::program_name()));
    try {
        file_.flush();
    } catch (const std::system_error& error) {
        destination.refuse(error);
    }
}

// The closest of a few, in case the thread is preempted between the two clocks.
Writer::Reading Writer::read_clocks() const noexcept {
    Reading best;
    std::uint64_t least_gap = UINT64_MAX;
    for (int attempt = 0; attempt < 3; ++attempt) {
        const std::uint64_t before = clock_.now();
        const auto time = Clock::now();
        if (const std::uint64_t gap = clock_.now() - before; gap < least_gap) {
            least_gap = gap;
            best = {before + gap / 2, time};
        }
    }
    return best;
}

void Writer::start_round() noexcept {
    base_ns_ = time_of(round_.ticks);
    base_ticks_ = round_.ticks;
    round_ = read_clocks();
    ns_per_tick_ = static_cast<double>(time_of(round_.time)) /
                   static_cast<double>(std::max<std::uint64_t>(round_.ticks - origin_.ticks, 1));
}

inline std::int64_t Writer::time_of(std::uint64_t ticks) const noexcept {
    const auto since = static_cast<double>(static_cast<std::int64_t>(ticks - base_ticks_));
    return std::max<std::int64_t>(base_ns_ + static_cast<std::int64_t>(since * ns_per_tick_), 0);
}

std::int64_t Writer::time_of(Clock::time_point time) const noexcept {
    return std::max<std::int64_t>(std::chrono::nanoseconds{time - origin_.time}.count(), 0);
}

// Times on a track only grow, so that its slices nest when they are sorted, and each has room for its arrows.
inline Place Writer::place_on(std::uint32_t track, std::int64_t time_ns) noexcept {
    std::int64_t& last = last_times_[track];
    last = std::max(last + 1, time_ns);
    return {track, last};
}

std::uint32_t Writer::add_track(Role role, const std::string& name, std::uint64_t index, std::uint64_t device) {
    const std::uint32_t track = file_.add_track(role, name, index, device);
    last_times_.resize(track + 1);
    return track;
}

// Spare threads that follow one another under one index share a track.
std::uint32_t Writer::track_of(std::uint64_t thread) {
    std::uint32_t& track = threads_[thread];
    if (track != 0) {
        return track;
    }
    const int worker = ThreadKey::worker(thread);
    if (worker < 0) {
        const int id = ThreadKey::thread_id(thread);
        track = add_track(Role::host, "thread " + std::to_string(id), as_word(id));
    } else if (std::uint32_t& known = worker_tracks_[worker]; known != 0) {
        track = known;
    } else {
        const bool spare = worker >= workers_;
        track = known = add_track(spare ? Role::spare : Role::worker,
                                  (spare ? "worker (spare) " : "worker ") + std::to_string(worker), as_word(worker));
    }
    return track;
}

void Writer::write_round(NoteQueue& pushes, std::span<NoteQueue* const> others,
                         const std::vector<StreamWork>& on_devices, bool last) {
    read_pushes(pushes);
    for (NoteQueue* queue : others) {
        read_ends(*queue, last);
    }
    for (NoteQueue* queue : others) {
        write_events(*queue);
    }
    for (const StreamWork& work : on_devices) {
        write_device_work(work);
    }
    history_.tidy();
}

[[gnu::flatten]] void Writer::read_pushes(NoteQueue& queue) {
    queue.taken = queue.read([&](NoteView note) {
        if (note.kind() != Note::push) [[unlikely]] {
            read_rare_push(queue, note);
            return true;
        }
        last_push_ = note[0];
        Traced& added = regions_.empty() ? history_.add(last_push_, note.from(1))
                                         : history_.add(last_push_, note.from(1), std::exchange(regions_, {}));
        added.start_ns = time_of(note.ticks());
        added.site = note.site();
        added.pusher = queue.track;
        if (!extras_.empty()) [[unlikely]] {
            Traced::Rare& rare = added.make_rare();
            rare.parent = extras_[0];
            rare.device = extras_[1];
            rare.ends_later = (extras_[2] & 1) != 0;
            rare.blocking = (extras_[2] & 2) != 0;
            std::copy_n(&extras_[3], rare.resources.size(), rare.resources.begin());
            added.references += rare.ends_later ? 1 : 0;
            extras_.clear();
        }
        return true;
    });
}

[[gnu::noinline]] void Writer::read_rare_push(NoteQueue& queue, NoteView note) {
    if (note.kind() == Note::thread) {
        queue.track = track_of(note[0]);
    } else if (note.kind() == Note::extras) {
        extras_.assign(note.from(0).begin(), note.from(0).begin() + 3 + ResourceList::max_size);
    } else if (note.kind() == Note::site) {
        const std::string_view name = note.text(2);
        const std::string file = printable(note.text(2 + NoteView::words_for(name)));
        file_.add_site(note[0], name.empty() ? file + ':' + std::to_string(note[1]) : printable(name), file, note[1]);
    } else if (note.kind() == Note::regions) {
        regions_.assign(note.from(0).begin(), note.from(0).end());
    } else if (note.kind() == Note::placed) {
        std::span words = note.from(1).first(region_words(note[1]));
        file_.add_addresses({TraceFile::engine_track, time_of(note.ticks())}, note[0], words);
        history_.place(note[0], take_region(words));
    } else {
        history_.displace(note[0]);
    }
}

// Also decides how far the round goes.
void Writer::read_ends(NoteQueue& queue, bool last) {
    const std::uint64_t horizon = last ? UINT64_MAX : round_.ticks;
    const auto is_early = [&](std::uint64_t seq, NoteView note) {
        return seq > last_push_ && !last && time_of(horizon) - time_of(note.ticks()) < patience_ns;
    };
    std::size_t count = 0;
    const auto read_end = [&](NoteView note) {
        const Note kind = note.kind();
        if (note.ticks() >= horizon) [[unlikely]] {
            return false;
        }
        if (kind == Note::start) {
            if (is_early(note.seq(), note)) [[unlikely]] {
                return false;
            }
        } else if (kind == Note::stop) {
            if (Traced* operation = history_.find_body(note.seq(), last_push_)) {
                const std::int64_t time_ns = time_of(note.ticks());
                operation->end_ns = std::max(operation->end_ns, time_ns);
                --operation->references;  // It stays until the next round.
                if (operation->rare != nullptr) {
                    operation->rare->stop_ns = time_ns;
                }
            }
        } else if (kind == Note::resumed && is_early(note[0], note)) {
            return false;
        } else if (kind == Note::held || kind == Note::end) {
            if (is_early(note[0], note)) {
                return false;
            }
            read_rare_end(note);
        }
        ++count;
        return true;
    };
    queue.read(read_end, [&](std::uint64_t seq) { history_.prefetch(seq); });
    queue.readable = count;
}

[[gnu::noinline]] void Writer::read_rare_end(NoteView note) {
    Traced* operation = history_.find(note[0]);
    const std::int64_t time_ns = time_of(note.ticks());
    if (operation == nullptr) {
        return;
    }
    if (note.kind() == Note::end) {
        operation->end_ns = std::max(operation->end_ns, time_ns);
    } else if (Traced::Rare& rare = operation->make_rare(); rare.held_by == Hold::none || time_ns < rare.held_ns) {
        rare.held_by = static_cast<Hold>(note[1]);
        rare.resource = note[2];
        rare.held_ns = time_ns;
    }
}

void Writer::write_events(NoteQueue& queue) {
    std::size_t left = queue.readable;
    const auto write_event = [&](NoteView note) {
        if (left == 0) {
            return false;
        }
        --left;
        if (note.kind() == Note::start) {
            ++queue.open_bodies;
            write_start(queue.track, note);
        } else if (note.kind() == Note::stop) {
            --queue.open_bodies;
            file_.add_end(place_on(queue.track, time_of(note.ticks())));
        } else {
            write_rare(queue, note);
        }
        return true;
    };
    queue.taken = queue.read(write_event, [&](std::uint64_t seq) { history_.prefetch(seq); });
}

[[gnu::always_inline]] inline void Writer::write_start(std::uint32_t track, NoteView note) {
    const Place place = place_on(track, time_of(note.ticks()));
    Traced* found = history_.find_body(note.seq(), last_push_);
    if (found == nullptr) [[unlikely]] {  // Its pusher has not come to its note for seconds.
        file_.add_event(place, proto::event::slice_begin, {"?"}, Event::operation, {{field::id, note.seq()}});
        return;
    }
    Traced& operation = *found;
    const std::uint64_t seq = operation.seq;
    const std::int64_t pushed_ns = std::exchange(operation.start_ns, place.time_ns);
    const std::span words{operation.words(), operation.word_count};
    const std::span accesses = words.first(operation.access_count);
    const std::uint32_t site = operation.site;
    const std::uint32_t successors = operation.successors;
    const Traced::Rare* const rare = operation.rare.get();
    operation.track = track;

    const std::size_t numbers = words.size() + successors + (rare != nullptr ? rare->regions.size() : 0);
    EventPacket packet = file_.open_event(numbers, place, proto::event::slice_begin, true);
    Encoder& out = packet.out;
    out.number(proto::event::name_iid, site);
    out.number(proto::event::source_location_iid, site);
    for (std::uint32_t ordinal = 0; ordinal < successors; ++ordinal) {
        out.number(proto::event::flow_ids, Arrow::flow(seq, ordinal));
    }
    std::int64_t ready_ns = pushed_ns;
    bool any_late = false;
    for (const std::uint64_t word : words.subspan(accesses.size())) {
        const Arrow arrow = Arrow::of(word);
        Traced& earlier = *history_.find(seq - arrow.distance);  // Our reference has kept it.
        const bool follows_issue = rare != nullptr && rare->device >= first_gpu && earlier.rare != nullptr &&
                                   earlier.rare->device >= first_gpu;
        ready_ns = std::max(ready_ns, follows_issue ? earlier.rare->stop_ns : earlier.end_ns);
        --earlier.references;
        if (arrow.ordinal != Arrow::late) [[likely]] {
            out.number(proto::event::terminating_flow_ids, Arrow::flow(seq - arrow.distance, arrow.ordinal));
        } else {
            any_late = true;
        }
    }

    char* extension = out.open(proto::event::rwflow);
    ids_.put(out, field::id, seq);
    out.number(field::since_push_ns, ns_between(pushed_ns, place.time_ns));
    out.number(field::since_ready_ns, ns_between(ready_ns, place.time_ns));
    out.list(field::accesses, accesses);
    out.number(field::pusher, operation.pusher);
    if (rare != nullptr) [[unlikely]] {
        out = with_rare_fields(out, *rare, place.time_ns);
    }
    out.close(extension);
    file_.commit(packet.close());
    if (any_late) [[unlikely]] {
        write_late_arrows(operation);
    }
}

[[gnu::noinline]] void Writer::write_late_arrows(const Traced& operation) {
    for (const std::uint64_t word :
         std::span{operation.words(), operation.word_count}.subspan(operation.access_count)) {
        const Traced& earlier = *history_.find(operation.seq - Arrow::of(word).distance);
        if (Arrow::of(word).ordinal == Arrow::late && earlier.track != 0) {
            file_.add_arrow({earlier.track, earlier.start_ns}, {operation.track, operation.start_ns});
        }
    }
}

[[gnu::noinline]] void Writer::write_rare(NoteQueue& queue, NoteView note) {
    const std::int64_t time_ns = time_of(note.ticks());
    const auto add_instant = [&](std::uint32_t track, Event kind, std::string_view name,
                                 std::initializer_list<Field> fields, std::size_t text) {
        file_.add_event({track, time_ns}, proto::event::instant, {name}, kind, fields, printable(note.text(text)));
    };
    switch (note.kind()) {
        case Note::thread:
            queue.track = track_of(note[0]);
            queue.thread_id = ThreadKey::thread_id(note[0]);
            break;
        case Note::variable:
            add_instant(TraceFile::engine_track, Event::variable, "variable", {{field::variable, note[0]}}, 1);
            break;
        case Note::resource:
            add_instant(TraceFile::engine_track, Event::resource, "resource",
                        {{field::resource, note[0]}, {field::units, note[1]}}, 2);
            break;
        case Note::buffer:
            file_.add_event({TraceFile::engine_track, time_ns}, proto::event::instant, {"buffer"}, Event::buffer,
                            {{field::variable, note[0]}, {field::size_bytes, note[1]}, {field::source, note[2]}});
            break;
        case Note::dropped:
            file_.add_event({TraceFile::engine_track, time_ns}, proto::event::instant, {"dropped"}, Event::dropped,
                            {{field::variable, note[0]}});
            break;
        case Note::end:
            if (Traced* operation = history_.find(note[0])) {
                write_pending(*operation);
                --operation->references;
            }
            break;
        case Note::failed:
            add_instant(queue.track, Event::failed, "failed", {{field::id, note[0]}}, 1);
            break;
        case Note::skipped:
            add_instant(queue.track, Event::skipped, "skipped", {{field::id, note[0]}}, 1);
            break;
        case Note::begin_span:
            write_span(place_on(queue.track, time_ns), static_cast<Event>(note[0]), note[1]);
            break;
        case Note::begin_copy:
            write_copy(place_on(queue.track, time_ns), {note[0], note[1], note[2], note.text(3)});
            break;
        case Note::end_span:
            file_.add_end(place_on(queue.track, time_ns));
            break;
        case Note::awaits:
            file_.add_event(place_on(queue.track, time_ns), proto::event::instant, {"co_await"}, Event::awaits,
                            {{field::id, note[0]}, {field::variable, note[1]}, {field::index, note[2]}});
            break;
        case Note::resumed: {
            ++queue.open_bodies;
            const Traced* operation = history_.find(note[0]);
            file_.add_event(place_on(queue.track, time_ns), proto::event::slice_begin,
                            {"?", operation != nullptr ? operation->site : 0}, Event::resumed,
                            {{field::id, note[0]}, {field::index, note[1]}});
            break;
        }
        case Note::suspended:
            --queue.open_bodies;
            file_.add_end(place_on(queue.track, time_ns));
            break;
        case Note::pool:
            write_pool(note);
            break;
        default:
            break;
    }
}

void Writer::write_span(Place place, Event kind, std::uint64_t subject) {
    const std::string_view name = kind == Event::wait          ? "wait"
                                  : kind == Event::throttle    ? "too far ahead"
                                  : kind == Event::memory_wait ? "wait for memory"
                                                               : "parallel_for";
    file_.add_event(place, proto::event::slice_begin, {name}, kind,
                    {{kind == Event::wait ? field::variable : field::id, subject}});
}

void Writer::write_copy(Place place, const Copy& copy) {
    const std::string name = copy.target == disk   ? "write to the disk"
                             : copy.source == disk ? "read from the disk"
                                                   : "copy to " + device_label(static_cast<int>(copy.target));
    file_.add_event(place, proto::event::slice_begin, {name}, Event::copy,
                    {{field::size_bytes, copy.size_bytes}, {field::source, copy.source}, {field::device, copy.target}},
                    printable(copy.buffer));
}

// Slices on one track must nest, so each takes the first track that is free from its start on.
void Writer::write_pending(const Traced& operation) {
    const std::int64_t stop_ns = operation.rare->stop_ns;  // It has had extras.
    const auto is_free = [&](std::uint32_t track) { return last_times_[track] < stop_ns; };
    auto track = std::ranges::find_if(pending_tracks_, is_free);
    if (track == pending_tracks_.end() && pending_tracks_.size() <= max_pending_tracks) {
        track = pending_tracks_.insert(track, add_track(Role::pending, "pending", pending_tracks_.size()));
    }
    const bool crowded = as_word(track - pending_tracks_.begin()) >= max_pending_tracks;
    const std::uint32_t chosen = crowded ? pending_tracks_.back() : *track;
    file_.add_event({chosen, crowded ? operation.end_ns : stop_ns}, proto::event::slice_begin, {.site = operation.site},
                    Event::pending, {{field::id, operation.seq}});
    file_.add_end({chosen, operation.end_ns});
    last_times_[chosen] = operation.end_ns;
}

void Writer::write_pool(NoteView note) {
    constexpr std::array<std::string_view, 3> names{" live", " budget", " held by the pool"};
    auto& tracks = pools_[{note[0], note[1]}];
    for (std::size_t index = 0; index < names.size(); ++index) {
        const std::uint64_t value = note[2 + index];
        if (tracks[index] == 0 && (value != 0 || names[index] != " budget")) {
            tracks[index] = add_track(static_cast<Role>(as_word(Role::live_bytes) + index),
                                      device_label(static_cast<int>(note[1])).append(names[index]), 0, note[1]);
        }
        if (tracks[index] != 0) {
            file_.add_count({tracks[index], time_of(note.ticks())}, value);
        }
    }
}

void Writer::write_device_work(const StreamWork& work) {
    std::uint32_t& track = streams_[{work.device, work.stream}];
    if (track == 0) {
        track = add_track(Role::stream, device_label(work.device) + " stream " + std::to_string(work.stream),
                          as_word(work.stream), as_word(work.device));
    }
    const Place place = place_on(track, time_of(work.start));
    if (work.seq == 0) {
        write_copy(place, {work.copy.size_bytes, work.copy.source, work.copy.target, work.buffer});
    } else {
        const Traced* operation = history_.find(work.seq);
        file_.add_event(place, proto::event::slice_begin, {"?", operation != nullptr ? operation->site : 0},
                        Event::device_work, {{field::id, work.seq}});
    }
    file_.add_end(place_on(track, time_of(work.end)));
}

// A body may have ended since its queue was read. The reader can tell that from the time.
void Writer::write_thread_states(std::span<NoteQueue* const> queues) {
    for (std::size_t left = queues.size(), looks = 0; left > 0 && looks < max_looks_per_round; --left) {
        const NoteQueue& queue = *queues[next_look_++ % queues.size()];
        if (queue.open_bodies <= 0) {
            continue;
        }
        ++looks;
        if (const auto state = state_of_thread(queue.thread_id)) {
            file_.add_event({TraceFile::engine_track, time_of(clock_.now())}, proto::event::instant, {"thread state"},
                            Event::thread_state, {{field::id, queue.track}, {field::state, as_word(*state)}});
        }
    }
}

void Writer::write_thread_times() {
    for (const auto& [thread, track] : threads_) {
        if (const auto times = os::thread_times(ThreadKey::thread_id(thread))) {
            file_.add_event({TraceFile::engine_track, time_of(Clock::now())}, proto::event::instant, {"thread times"},
                            Event::thread_times,
                            {{field::id, track}, {field::cpu_ns, times->cpu_ns}, {field::queued_ns, times->queued_ns}});
        }
    }
}

void Writer::write_footer(Clock::duration stalled) {
    file_.add_event({TraceFile::engine_track, time_of(Clock::now())}, proto::event::instant, {"end"}, Event::footer,
                    {{field::stalled_ns, as_word(std::chrono::nanoseconds{stalled}.count())}});
}

}  // namespace rwflow::detail::trace
