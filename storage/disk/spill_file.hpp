// The file without a name to which a storage evicts. Only its user can open it, and it goes with the process.
//
// Note [Spilling after a fork]
// A child makes a file of its own, with the same offsets, at its first write. It reads the bytes that it has not
// written from the file of its parent, who may change them at any time. So each file has stamps in shared memory.
// Before the owner rewrites an extent or gives it back, it advances its clock and stamps the extent. A child reads
// first and then looks at the stamp: if that is later than the clock which the child inherited, the read fails.
#pragma once

#include <memory>
#include <mutex>

#include "engine/base/fork.hpp"
#include "storage/disk/free_space.hpp"
#include "storage/disk/open_file.hpp"

namespace rwflow::detail {

/// Room in a spill file. An empty one stands for none.
struct Extent {
    std::size_t offset = 0;
    std::size_t size_bytes = 0;
    std::size_t stamp = 0;  // Its index.
};

/// Any thread may call it. Its lock is innermost, and is never held across I/O.
class SpillFile final : os::ForkParticipant {
public:
    /// It joins the list of fork participants, so make and destroy it with no lock held. `faults` must outlive it.
    /// @throws DiskError  if no file can be made in `directory`.
    explicit SpillFile(const std::string& directory, DiskFaults* faults = nullptr);
    SpillFile(const SpillFile&) = delete;
    SpillFile& operator=(const SpillFile&) = delete;
    ~SpillFile() override;

    /// What the owner should log as a warning about the directory. Mostly empty.
    [[nodiscard]] std::string warning() const;

    /// Does no I/O. An extent takes room on the disk only as it is written.
    [[nodiscard]] Extent take(std::size_t size_bytes);
    /// No read or write of the extent may be under way. Once much is free, this call returns that room to the file
    /// system, which is I/O: hold no lock.
    void give_back(const Extent& extent) noexcept;

    /// @throws DiskError  after which these bytes of the extent are unspecified.
    void write(const Extent& extent, std::size_t offset, std::span<const std::byte> from);
    /// The bytes must have been written.
    /// @throws DiskError  after which `into` is unspecified.
    void read(const Extent& extent, std::size_t offset, std::span<std::byte> into);

private:
    struct Backing;
    /// Bytes that a forked child must read from an ancestor's file.
    struct Inherited {
        std::size_t end = 0;
        std::shared_ptr<Backing> backing;
        std::uint64_t clock = 0;  // At the fork.
    };

    std::unique_lock<std::mutex> locked() noexcept;
    void inherit();
    void disinherit(ByteRange range);
    void stamp(const Extent& extent) noexcept;
    std::shared_ptr<Backing> own_backing();
    void lock_for_fork() noexcept override { mutex_.lock(); }
    void unlock_after_fork() noexcept override { mutex_.unlock(); }

    const std::string directory_;
    DiskFaults* const faults_;

    std::mutex mutex_;  // Guards all that follows.
    int process_;
    std::shared_ptr<Backing> backing_;            // Null in a child until it writes.
    std::map<std::size_t, Inherited> inherited_;  // By their beginnings.
    FreeSpace free_;
    std::size_t extents_taken_ = 0;
    std::size_t live_bytes_ = 0;
    std::size_t freed_bytes_ = 0;  // Since the last look at the room that the file takes.
    std::uint64_t clock_ = 0;
};

}  // namespace rwflow::detail
