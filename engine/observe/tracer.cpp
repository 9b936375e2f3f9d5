#include "engine/observe/tracer.hpp"

#include "engine/base/process.hpp"
#include "engine/observe/region_words.hpp"

namespace rwflow::detail::trace {
namespace {

constexpr std::size_t known_sites = 1024;
constexpr std::size_t max_text_bytes = 1024;
// With chunks of 32 KiB. Fewer stay in the cache; more ride out a slow disk.
constexpr std::size_t chunks_to_wake_writer = 6;
constexpr std::size_t max_chunks = 24;
// What a crash can lose.
constexpr std::chrono::milliseconds round_period{20};

// `process` tells a number that was inherited through a fork.
struct KnownThread {
    [[gnu::tls_model("initial-exec")]] static inline constinit thread_local int id = 0;
    [[gnu::tls_model("initial-exec")]] static inline constinit thread_local int process = 0;
};

}  // namespace

Tracer::Tracer(Core& core, const Destination& destination)
    : core_{core},
      has_workers_{core.options.schedule == Schedule::threaded},
      process_{os::process_id()},
      sites_(known_sites),
      writer_{core, destination, clock_} {
    spare_chunks_.reserve(4 * max_chunks);
    core.log.write(LogLevel::info, "writing a trace to " + quote(writer_.path()));
    thread_.start(0, [this] { write_in_rounds(); });
}

std::uint64_t Tracer::thread_key(const Runner* runner) const noexcept {
    if (KnownThread::process != process_) [[unlikely]] {
        KnownThread::process = process_;
        KnownThread::id = os::thread_id();
    }
    return ThreadKey::of_worker(runner != nullptr && has_workers_ ? runner->index : -1, KnownThread::id);
}

// Null if the note is lost: the writer has stopped, or there is no memory.
inline std::uint64_t* Tracer::reserve(NoteQueue& queue, std::size_t words) noexcept {
    if (queue.used + words > NoteChunk::usual_words && !add_chunk(queue, words)) [[unlikely]] {
        return nullptr;
    }
    return &queue.last->words[queue.used];
}

void Tracer::wait_for_room(std::unique_lock<std::mutex>& lock, const NoteQueue& queue) noexcept {
    if (queue.chunks >= max_chunks) {
        const auto since = Clock::now();
        has_room_.wait(lock, [&] { return queue.chunks < max_chunks || stopped_; });
        stalled_ += Clock::now() - since;
    }
}

void Tracer::let_writer_catch_up() noexcept {
    std::unique_lock lock{mutex_};
    wait_for_room(lock, pushes_);
}

[[gnu::noinline]] bool Tracer::add_chunk(NoteQueue& queue, std::size_t words) noexcept {
    std::unique_lock lock{mutex_};
    if (queue.chunks >= chunks_to_wake_writer && !std::exchange(urgent_, true)) {
        has_work_.notify_one();
    }
    if (&queue == &pushes_) {
        crowded_ = queue.chunks >= max_chunks;
    } else {
        wait_for_room(lock, queue);
    }
    queue.used = NoteChunk::usual_words;  // If this note is lost, so are all after it.
    if (stopped_ || out_of_memory_) {
        return false;
    }
    NoteChunk* chunk = nullptr;
    if (words <= NoteChunk::usual_words && !spare_chunks_.empty()) {
        chunk = spare_chunks_.back().release();
        spare_chunks_.pop_back();
    } else {
        try {
            chunk = new NoteChunk{std::max(words, NoteChunk::usual_words)};
        } catch (const std::bad_alloc&) {
            out_of_memory_ = true;
            return false;
        }
    }
    ++queue.chunks;
    std::exchange(queue.last, chunk)->next.store(chunk, std::memory_order_release);
    queue.used = 0;
    return true;
}

void Tracer::add(NoteQueue& queue, Note kind, std::span<const std::uint64_t> words, std::string_view text,
                 std::string_view more_text) noexcept {
    text = text.substr(0, max_text_bytes);
    more_text = more_text.substr(0, max_text_bytes);
    const std::size_t size = 2 + words.size() + NoteView::words_for(text) + NoteView::words_for(more_text);
    if (std::uint64_t* at = reserve(queue, size)) {
        at[0] = NoteView::head(kind, size);
        at[1] = clock_.now();
        NoteView::put(NoteView::put(std::ranges::copy(words, at + 2).out, text), more_text);
        commit(queue, size);
    }
}

inline void Tracer::sign(NoteQueue& queue, std::uint64_t thread) noexcept {
    if (queue.thread != thread) [[unlikely]] {
        queue.thread = thread;
        add(queue, Note::thread, {&thread, 1});
    }
}

// The threads of the serial and seeded executors share their index, so they can have no queues of their own.
template <class Add>
void Tracer::with_queue(Runner* runner, Add&& add_to) noexcept {
    if (runner != nullptr && has_workers_ && runner->notes == nullptr) {
        const std::lock_guard guard{mutex_};
        runner->notes = &of_workers_[runner->index];
    }
    std::unique_lock lock{shared_mutex_, std::defer_lock};
    if (runner == nullptr || !has_workers_) {
        lock.lock();
    }
    NoteQueue& queue = lock ? shared_ : *runner->notes;
    sign(queue, thread_key(runner));
    add_to(queue);
}

void Tracer::note(Note kind, std::initializer_list<std::uint64_t> words, std::string_view text,
                  Runner* runner) noexcept {
    with_queue(runner != nullptr ? runner : core_.own_runner(),
               [&](NoteQueue& queue) { add(queue, kind, words, text); });
}

[[gnu::noinline]] void Tracer::note_body_slowly(Note kind, std::uint64_t seq, Runner& runner) noexcept {
    with_queue(&runner, [&](NoteQueue& queue) {
        if (std::uint64_t* words = reserve(queue, 2)) {
            words[0] = NoteView::body_head(kind, seq);
            words[1] = clock_.now();
            commit(queue, 2);
        }
    });
}

// The text is copied here, since the library that holds a file's name may be unloaded before the writer comes to it.
// A site that has lost its place in the table only gets another id.
[[gnu::noinline]] std::uint32_t Tracer::site_of(const Operation& operation) noexcept {
    const bool has_text = operation.has(has_extras) && operation.extras->text_bytes != 0;
    const std::string_view name =
        has_text ? operation.name()
                 : std::string_view{operation.short_name.data(), operation.has(has_name) ? operation.name_bytes : 0U};
    const bool copied = has_text && operation.extras->text_bytes > name.size();
    const std::string_view copied_file = copied ? operation.file : std::string_view{};
    const char* file = copied ? nullptr : operation.file;

    std::uint64_t hash = reinterpret_cast<std::uintptr_t>(file) + static_cast<unsigned>(operation.line);
    if (!name.empty()) {
        hash += std::hash<std::string_view>{}(name);
    }
    Site& site = sites_[((hash + copied_file.size() * 4096) * 0x9e3779b97f4a7c15U >> 32) % known_sites];
    if (site.id == 0 || site.file != file || site.line != operation.line || site.name != name ||
        (copied && site.copied_file != copied_file)) [[unlikely]] {
        site.file = file;
        site.line = operation.line;
        site.id = ++last_site_;
        site.name = name;
        site.copied_file = copied_file;
        add(pushes_, Note::site, std::array<std::uint64_t, 2>{site.id, static_cast<unsigned>(site.line)}, name,
            operation.file != nullptr ? operation.file : "");
    }
    last_site_used_ = &site;
    return site.id;
}

[[gnu::noinline]] void Tracer::note_extras(const Operation& operation, const Operation* pusher) noexcept {
    std::array<std::uint64_t, 3 + ResourceList::max_size> words{
        pusher != nullptr ? pusher->seq : 0, static_cast<std::uint64_t>(operation.device()),
        (ends_later(operation) ? 1U : 0U) | (operation.has(blocking) ? 2U : 0U)};
    for (std::size_t index = 0; operation.has(claims) && index < ResourceList::max_size; ++index) {
        const auto& resource = operation.extras->resources[index];
        words[3 + index] = resource != nullptr ? resource->id : 0;
    }
    add(pushes_, Note::extras, words);
}

// Parts that do not fit into one note count as their whole variables.
[[gnu::noinline]] void Tracer::note_regions(std::span<const Use> uses) noexcept {
    std::size_t size = 2;
    std::size_t count = 0;
    for (; count < uses.size() && size + 1 + region_words(Region::max_axes) <= NoteView::max_words; ++count) {
        size += uses[count].is_partial() ? 1 + region_words(uses[count].region()->rank) : 0;
    }
    if (std::uint64_t* at = size > 2 ? reserve(pushes_, size) : nullptr) {
        *at++ = NoteView::head(Note::regions, size);
        *at++ = 0;
        for (std::size_t index = 0; index < count; ++index) {
            if (uses[index].is_partial()) {
                *at++ = index;
                at = put_region(at, *uses[index].region());
            }
        }
        commit(pushes_, size);
    }
}

void Tracer::placed(const Variable& variable) noexcept {
    std::array<std::uint64_t, 1 + region_words(Region::max_axes)> words{variable.id};
    add(pushes_, Note::placed, {words.data(), put_region(&words[1], variable.extent())});
}

void Tracer::displaced(const Variable& variable) noexcept { add(pushes_, Note::displaced, {&variable.id, 1}); }

bool Tracer::pushed(const Operation& operation, const Operation* pusher) noexcept {
    sign(pushes_, thread_key(core_.own_runner()));
    const Site& last = *last_site_used_;
    const bool same = !operation.has(has_name | has_extras) && last.file == operation.file &&
                      last.line == operation.line && last.name.empty();
    const std::uint32_t site = same ? last.id : site_of(operation);
    if (pusher != nullptr || operation.has(has_extras | blocking)) [[unlikely]] {
        note_extras(operation, pusher);
    }
    const auto uses = operation.uses().first(std::min<std::size_t>(operation.use_count, NoteView::max_words - 3));
    if (operation.has(has_parts)) [[unlikely]] {
        note_regions(uses);
    }
    if (std::uint64_t* at = reserve(pushes_, 3 + uses.size())) [[likely]] {
        *at++ = NoteView::head(Note::push, 3 + uses.size(), site);
        *at++ = clock_.now();
        *at++ = operation.seq;
        for (const Use use : uses) {
            *at++ = use.variable().id << 2 | static_cast<std::uint64_t>(use.mode());
        }
        commit(pushes_, 3 + uses.size());
    }
    return std::exchange(crowded_, false);
}

void Tracer::note_thread_times() noexcept {
    std::unique_lock lock{mutex_};
    wants_times_ = urgent_ = true;
    has_work_.notify_one();
    has_room_.wait(lock, [&] { return !wants_times_ || stopped_; });
}

void Tracer::finish() noexcept {
    {
        const std::lock_guard guard{mutex_};
        finishing_ = urgent_ = true;
        has_work_.notify_one();
    }
    const std::lock_guard guard{join_mutex_};
    thread_.join();
    devices.close();
}

void Tracer::write_in_rounds() noexcept {
    os::name_this_thread("rwflow-trace");
    std::unique_lock lock{mutex_};
    std::string failure;
    try {
        std::vector<NoteQueue*> queues;
        for (bool last = false; !last;) {
            has_work_.wait_for(lock, round_period, [&] { return urgent_; });
            if (out_of_memory_) {
                throw std::bad_alloc{};
            }
            urgent_ = false;
            last = finishing_;
            const bool with_times = wants_times_;
            const Clock::duration stalled = stalled_;
            writer_.start_round();  // Under the lock, so that a queue which is not listed has no note that old.
            queues.assign(1, &shared_);
            for (auto& [index, queue] : of_workers_) {
                queues.push_back(&queue);
            }
            lock.unlock();
            writer_.write_round(pushes_, queues, devices.take_complete(last), last);
            writer_.write_thread_states(std::span{queues}.subspan(1));
            if (with_times) {
                writer_.write_thread_times();
            }
            if (last) {
                writer_.write_footer(stalled);
            }
            writer_.flush();
            lock.lock();
            wants_times_ &= !with_times;
            recycle(pushes_);
            std::ranges::for_each(queues, [&](NoteQueue* queue) { recycle(*queue); });
            has_room_.notify_all();
        }
    } catch (const std::exception& error) {
        failure = error.what();
    }
    if (!lock) {
        lock.lock();
    }
    stopped_ = true;
    has_room_.notify_all();
    lock.unlock();
    writer_.close();
    if (!failure.empty()) {
        devices.stop();
        core_.log.write(LogLevel::error, "the trace " + quote(writer_.path()) + " ends here: " + failure +
                                             ". The program goes on, and what was written can be read.");
    }
}

void Tracer::recycle(NoteQueue& queue) noexcept {
    while (queue.first != queue.taken.chunk) {
        std::unique_ptr<NoteChunk> chunk{std::exchange(queue.first, queue.first->next.load(std::memory_order_relaxed))};
        --queue.chunks;
        if (chunk->words.size() == NoteChunk::usual_words && spare_chunks_.size() < spare_chunks_.capacity()) {
            chunk->used.store(0, std::memory_order_relaxed);
            chunk->next.store(nullptr, std::memory_order_relaxed);
            spare_chunks_.push_back(std::move(chunk));
        }
    }
}

}  // namespace rwflow::detail::trace
