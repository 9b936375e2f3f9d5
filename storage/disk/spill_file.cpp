#include "storage/disk/spill_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <new>

#include "engine/base/assert.hpp"
#include "engine/base/process.hpp"
#include "engine/base/text.hpp"

namespace rwflow::detail {
namespace {

// The file may take this much more room than its extents, or a quarter more. Room that is kept is quicker to write.
constexpr std::size_t spill_slack_bytes = std::size_t{16} << 20U;
constexpr std::size_t smallest_hole_bytes = 4096;
// Extents that are this many takes apart share a stamp. That can only fail a child's read without need.
constexpr std::size_t stamp_count = 65536;

std::string directory_in_words(const std::string& directory) { return '"' + printable(directory) + '"'; }

// A forked child makes its file later, perhaps in another working directory.
std::string absolute_directory(const std::string& directory) {
    std::error_code error;
    const std::filesystem::path path = std::filesystem::absolute(directory, error);
    return error ? directory : path.string();
}

int open_nameless(const std::string& directory) {
    int descriptor = open_descriptor(directory, O_TMPFILE | O_EXCL | O_RDWR, 0600);
    int error = errno;
    if (descriptor < 0 && (error == EOPNOTSUPP || error == EISDIR)) {  // The file system lacks O_TMPFILE.
        std::string name = directory + "/rwflow-spill-XXXXXX";
        descriptor = mkostemp(name.data(), O_CLOEXEC);
        error = errno;
        if (descriptor >= 0 && unlink(name.c_str()) != 0) {
            error = errno;
            ::close(std::exchange(descriptor, -1));
        }
    }
    if (descriptor < 0) {
        const bool is_limit = error == EMFILE || error == ENFILE;
        throw DiskError{error, directory,
                        "cannot spill to " + directory_in_words(directory) + ": " + error_words(error) +
                            (is_limit ? ". Close files, or raise their limit (ulimit -n)."
                                      : ". Give a spill directory that exists, and in which you may create files.")};
    }
    return descriptor;
}

bool takes_too_much_room(const OpenFile& file, std::size_t live_bytes) noexcept {
    try {
        const auto room_bytes = static_cast<std::size_t>(file.status().st_blocks) * 512;
        return room_bytes > live_bytes + std::max(spill_slack_bytes, live_bytes / 4);
    } catch (const DiskError&) {
        return false;  // The next read or write will report it.
    }
}

}  // namespace

struct SpillFile::Backing {
    explicit Backing(const std::string& directory)
        : file{open_nameless(directory), directory, "the spill file in " + directory_in_words(directory),
               "Make room there, give another spill directory, or raise the budget."},
          stamps{mmap(nullptr, stamps_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)} {
        if (stamps == MAP_FAILED) {
            file.fail("make", ENOMEM, error_words(ENOMEM) + '.');
        }
    }
    Backing(const Backing&) = delete;
    Backing& operator=(const Backing&) = delete;
    ~Backing() { munmap(stamps, stamps_bytes); }

    [[nodiscard]] std::atomic<std::uint64_t>& stamp_of(const Extent& extent) const noexcept {
        return static_cast<std::atomic<std::uint64_t>*>(stamps)[extent.stamp];
    }

    static constexpr std::size_t stamps_bytes = stamp_count * sizeof(std::uint64_t);
    const OpenFile file;
    void* const stamps;
};

SpillFile::SpillFile(const std::string& directory, DiskFaults* faults)
    : directory_{absolute_directory(directory)},
      faults_{faults},
      process_{os::process_id()},
      backing_{std::make_shared<Backing>(directory_)} {
    join_forks();
}

SpillFile::~SpillFile() { leave_forks(); }

std::string SpillFile::warning() const {
    struct statfs system {};
    if (statfs(directory_.c_str(), &system) != 0 || (system.f_type != TMPFS_MAGIC && system.f_type != RAMFS_MAGIC)) {
        return {};
    }
    return "the spill directory " + directory_in_words(directory_) + " is in memory (" +
           (system.f_type == TMPFS_MAGIC ? "tmpfs" : "ramfs") +
           "), so spilling there frees none. Give a directory on a disk.";
}

std::unique_lock<std::mutex> SpillFile::locked() noexcept {
    const int process = os::process_id();
    std::unique_lock lock{mutex_};
    if (process != process_) [[unlikely]] {
        process_ = process;
        inherit();
    }
    return lock;
}

// All bytes that the parent had not inherited itself are in its own file.
void SpillFile::inherit() {
    const std::shared_ptr<Backing> parents = std::exchange(backing_, nullptr);
    for (std::size_t at = 0; parents != nullptr && at < free_.end();) {
        const auto next = inherited_.lower_bound(at);
        const bool is_last = next == inherited_.end();
        if (const std::size_t end = is_last ? free_.end() : next->first; at < end) {
            inherited_.emplace(at, Inherited{end, parents, clock_});
        }
        at = is_last ? free_.end() : next->second.end;
    }
}

void SpillFile::disinherit(ByteRange range) {
    for (const std::size_t cut : {range.begin, range.end}) {
        if (auto entry = inherited_.lower_bound(cut); entry != inherited_.begin() && (--entry)->second.end > cut) {
            inherited_.emplace(cut, entry->second);
            entry->second.end = cut;
        }
    }
    inherited_.erase(inherited_.lower_bound(range.begin), inherited_.lower_bound(range.end));
}

// The store is sequentially consistent, so a child whose read saw the change that follows also sees the stamp.
void SpillFile::stamp(const Extent& extent) noexcept {
    if (backing_ != nullptr) {
        backing_->stamp_of(extent).store(++clock_);
    }
}

std::shared_ptr<SpillFile::Backing> SpillFile::own_backing() {
    if (const auto lock = locked(); backing_ != nullptr) {
        return backing_;
    }
    auto made = std::make_shared<Backing>(directory_);
    const auto lock = locked();
    if (backing_ == nullptr) {
        backing_ = std::move(made);
    }
    return backing_;
}

Extent SpillFile::take(std::size_t size_bytes) {
    if (size_bytes == 0) {
        return {};
    }
    const auto lock = locked();
    const std::size_t offset = free_.take(size_bytes);
    live_bytes_ += size_bytes;
    return {offset, size_bytes, extents_taken_++ % stamp_count};
}

void SpillFile::give_back(const Extent& extent) noexcept {
    if (extent.size_bytes == 0) {
        return;
    }
    auto lock = locked();
    stamp(extent);
    free_.add({extent.offset, extent.offset + extent.size_bytes});
    live_bytes_ -= extent.size_bytes;
    freed_bytes_ += extent.size_bytes;
    if (freed_bytes_ < spill_slack_bytes || backing_ == nullptr) {
        return;
    }
    freed_bytes_ = 0;
    const std::shared_ptr<Backing> backing = backing_;
    const std::size_t live_bytes = live_bytes_;
    lock.unlock();
    if (!takes_too_much_room(backing->file, live_bytes)) {
        return;
    }
    lock.lock();
    const std::vector<ByteRange> holes = free_.take_all_from(smallest_hole_bytes);  // Nobody may take them meanwhile.
    lock.unlock();
    for (const ByteRange hole : holes) {
        backing->file.discard(hole);
        const std::lock_guard guard{mutex_};
        free_.add(hole);
    }
}

void SpillFile::write(const Extent& extent, std::size_t offset, std::span<const std::byte> from) {
    RWFLOW_ASSERT(offset <= extent.size_bytes && from.size() <= extent.size_bytes - offset);
    if (from.empty()) {
        return;
    }
    const ByteRange range{extent.offset + offset, extent.offset + offset + from.size()};
    const std::shared_ptr<Backing> backing = own_backing();
    {
        const std::lock_guard guard{mutex_};
        stamp(extent);
        disinherit(range);
    }
    backing->file.write(range.begin, std::array{CopyPiece{0, 0, from.size()}}, from.data(),
                        faults_ != nullptr ? faults_->next_write() : DiskFault::none);
}

void SpillFile::read(const Extent& extent, std::size_t offset, std::span<std::byte> into) {
    RWFLOW_ASSERT(offset <= extent.size_bytes && into.size() <= extent.size_bytes - offset);
    const DiskFault fault = faults_ != nullptr && !into.empty() ? faults_->next_read() : DiskFault::none;
    for (std::size_t at = extent.offset + offset; !into.empty();) {
        Inherited source;
        {
            const auto lock = locked();
            const auto next = inherited_.upper_bound(at);
            source = next != inherited_.begin() && std::prev(next)->second.end > at
                         ? std::prev(next)->second
                         : Inherited{next != inherited_.end() ? next->first : SIZE_MAX, backing_, UINT64_MAX};
        }
        RWFLOW_ASSERT(source.backing != nullptr);
        const std::size_t size_bytes = std::min(into.size(), source.end - at);
        source.backing->file.read(at, std::array{CopyPiece{0, 0, size_bytes}}, into.data(), fault);
        // Adding nothing orders the read of the file before this one, which a load would not.
        if (source.clock != UINT64_MAX && source.backing->stamp_of(extent).fetch_add(0) > source.clock) {
            source.backing->file.fail("read", ESTALE,
                                      "these bytes were spilled before this process was forked, and its parent has "
                                      "changed or dropped them since. Hold them with host_read across the fork, or "
                                      "make them in the child.");
        }
        at += size_bytes;
        into = into.subspan(size_bytes);
    }
}

}  // namespace rwflow::detail
