#include "mpi/messages/ledger.hpp"

#include <limits>
#include <mutex>

#include "engine/base/fold.hpp"
#include "engine/base/text.hpp"
#include "mpi/messages/fault.hpp"

namespace rwflow::detail::net {
namespace {

constexpr std::size_t kept_name_bytes = 100;

/// The file's name and the call's follow it.
struct EntryHead {
    std::uint64_t hash;
    std::int32_t line;
    std::uint16_t call;
    std::uint8_t file_bytes;
    std::uint8_t name_bytes;
};

struct Entry {
    explicit Entry(std::string_view& in) noexcept
        : head{take<EntryHead>(in)}, file{take_bytes(in, head.file_bytes)}, name{take_bytes(in, head.name_bytes)} {}

    [[nodiscard]] std::string describe() const {
        if (static_cast<Call>(head.call) == Call::finish) {
            return "destroyed its Communicator";
        }
        constexpr std::array calls{"buffer",     "push", "drop_copies", "clear_error", "broadcast",
                                   "all_reduce", "wait", "host_read",   "wait_all"};
        return std::string{"called "} + calls[head.call] + (name.empty() ? "" : ' ' + quote(name)) + " (" +
               place_label(file, head.line) + ')';
    }

    EntryHead head;
    std::string_view file;
    std::string_view name;
};

struct Counts {
    std::int64_t channel;
    std::array<std::uint64_t, 2> counts;
};

}  // namespace

bool Ledger::add(Call call, std::uint64_t details, std::string_view name, SourceLocation location) {
    if (size_ == 1) {
        return false;
    }
    digest_ = fold(fold(digest_, static_cast<std::uint64_t>(call)), details);
    std::string_view file = location.file;
    file = file.substr(file.rfind('/') + 1, kept_name_bytes);
    name = name.substr(0, kept_name_bytes);
    const std::lock_guard guard{lock_};
    const bool was_full = batch_.size() >= tuning::batch_bytes;
    put(batch_, EntryHead{digest_, location.line, static_cast<std::uint16_t>(call),
                          static_cast<std::uint8_t>(file.size()), static_cast<std::uint8_t>(name.size())});
    batch_.append(file).append(name);
    return !was_full && batch_.size() >= tuning::batch_bytes;
}

Key Ledger::next_key(bool sends, int peer, std::int32_t channel, SourceLocation location) {
    const std::lock_guard guard{lock_};
    Tally& tally = tallies_[{peer, channel}][sends ? 1 : 0];
    if (is_fenced(channel)) {
        tally.file = location.file;
        tally.line = location.line;
    }
    return {peer, channel, tally.count++};
}

void Ledger::start_epoch() {
    const std::lock_guard guard{lock_};
    std::erase_if(tallies_, [](const auto& entry) { return entry.first.second != Key::versions; });
    ++epoch_;
}

std::uint64_t Ledger::epoch() {
    const std::lock_guard guard{lock_};
    return epoch_;
}

std::string Ledger::take_batch() {
    std::string batch;
    {
        const std::lock_guard guard{lock_};
        batch.swap(batch_);
    }
    own_.bytes += batch;
    return batch;
}

void Ledger::Backlog::keep(std::string_view rest) {
    read_bytes = bytes.size() - rest.size();
    if (read_bytes > bytes.size() / 2) {
        bytes.erase(0, std::exchange(read_bytes, 0));
    }
}

std::optional<std::string> Ledger::compare(std::string_view batch) {
    theirs_.bytes += batch;
    std::string_view own = own_.unread();
    std::string_view theirs = theirs_.unread();
    while (!own.empty() && !theirs.empty()) {
        const Entry here{own};
        const Entry there{theirs};
        ++compared_;
        if (here.head.hash != there.head.hash) {
            const bool alike = here.head.call == there.head.call && here.name == there.name;
            return "the ranks have diverged at call " + std::to_string(compared_) + " of their Communicator: rank " +
                   std::to_string((rank_ + size_ - 1) % size_) + ' ' + there.describe() + ", and rank " +
                   std::to_string(rank_) + ' ' + here.describe() + (alike ? " with other buffers or arguments" : "") +
                   ". Every rank must make the same calls in the same order.";
        }
    }
    own_.keep(own);
    theirs_.keep(theirs);
    return std::nullopt;
}

std::string Ledger::fence_for(int peer) {
    std::string fence;
    const std::lock_guard guard{lock_};
    for (auto entry = tallies_.lower_bound({peer, Key::versions});
         entry != tallies_.end() && entry->first.first == peer; ++entry) {
        put(fence, Counts{entry->first.second, {entry->second[0].count, entry->second[1].count}});
    }
    return fence;
}

std::string Ledger::describe_surplus(Key key, bool sends, const Tally& tally, std::uint64_t partners) const {
    const std::string other = "rank " + std::to_string(key.peer);
    return "the ranks have diverged: rank " + std::to_string(rank_) + " has pushed " + std::to_string(tally.count) +
           (sends ? " sends to " : " receives from ") + other +
           (key.channel == Key::versions ? " for distributed buffers" : " with tag " + std::to_string(key.channel)) +
           " (the last at " + place_label(tally.file, tally.line) + "), but " + other + " only " +
           std::to_string(partners) + (sends ? " receives" : " sends") +
           " before wait_all or its end. Each needs a partner by then.";
}

std::optional<std::string> Ledger::check_fence(int peer, std::uint64_t epoch, std::string_view fence) {
    const std::lock_guard guard{lock_};
    Counts theirs{std::numeric_limits<std::int64_t>::min(), {}};
    for (auto entry = tallies_.lower_bound({peer, Key::versions});
         epoch == epoch_ && entry != tallies_.end() && entry->first.first == peer; ++entry) {
        const std::int32_t channel = entry->first.second;
        while (theirs.channel < channel && !fence.empty()) {
            theirs = take<Counts>(fence);
        }
        for (const std::size_t sends : {0U, 1U}) {
            const Tally& tally = entry->second[sends];
            const std::uint64_t partners = theirs.channel == channel ? theirs.counts[1 - sends] : 0;
            if (tally.count > partners && is_fenced(channel)) {
                return describe_surplus({peer, channel}, sends != 0, tally, partners);
            }
        }
    }
    return std::nullopt;
}

}  // namespace rwflow::detail::net
