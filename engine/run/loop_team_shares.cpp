// Loops that are dealt out in equal shares, one for each worker.
//
// Note [Shares]
// A loop is cut into blocks, and the blocks into shares. A worker takes blocks from the front of its own share, so a
// loop that is repeated finds its data in the same cache each time. It then takes blocks from the back of the other
// shares, so nothing waits for a worker that is busy or slow.
//
// One word for each share counts the blocks taken from either end, and one compare-exchange takes some. So each block
// is taken once, and a share that was seen empty stays empty. The word also holds the number of its loop. An older
// number means that nothing has been taken, which saves the leader from resetting a cache line of every worker.
//
// The words are relaxed: they only divide indexes. `LoopGate` orders all else.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "engine/run/loop.hpp"

namespace rwflow::detail {
namespace {

class alignas(2 * cache_line_bytes) SharesTeam final : public LoopTeam {
public:
    explicit SharesTeam(int workers) : shares_(static_cast<std::size_t>(workers)) {}

    void begin(Loop& loop) noexcept override {
        const std::size_t indexes = loop.last - loop.first;
        const std::size_t blocks = std::min((indexes - 1) / loop.grain + 1, max_blocks * shares_.size());
        loop_ = &loop;
        untouched_ += next_loop;
        blocks_ = {indexes / blocks, indexes % blocks};
    }
    void lead(int worker) override { join(worker); }

    void join(int worker) noexcept override {
        const std::size_t count = shares_.size();
        const auto own = static_cast<std::size_t>(worker);
        const std::size_t blocks = (loop_->last - loop_->first - blocks_.longer) / blocks_.length;
        const Parts shares{blocks / count, blocks % count};
        for (std::size_t turn = 0; turn < count; ++turn) {
            const std::size_t index = own + turn < count ? own + turn : own + turn - count;
            drain(shares_[index], shares.start(index), shares.start(index + 1), turn == 0);
        }
    }

private:
    static constexpr std::uint64_t max_blocks = 255;  // In a share.
    static constexpr std::uint64_t one_from_front = 1;
    static constexpr std::uint64_t one_from_back = 1U << 8U;
    static constexpr std::uint64_t next_loop = 1U << 16U;

    struct alignas(2 * cache_line_bytes) Share {
        std::atomic<std::uint64_t> taken{0};
    };
    /// An even division, in which the first `longer` parts get one more than `length`.
    struct Parts {
        std::size_t length = 0;
        std::size_t longer = 0;

        [[nodiscard]] std::size_t start(std::size_t part) const noexcept {
            return part * length + std::min(part, longer);
        }
    };

    // Each step takes half of what is left, so that all threads finish together.
    void drain(Share& share, std::size_t first_block, std::size_t last_block, bool from_front) noexcept {
        std::uint64_t seen = share.taken.load(std::memory_order_relaxed);
        while (true) {
            const std::uint64_t taken = std::max(seen, untouched_);
            const std::size_t front = first_block + (taken / one_from_front & max_blocks);
            const std::size_t back = last_block - (taken / one_from_back & max_blocks);
            if (front == back) {
                return;
            }
            const std::size_t count = (back - front + 1) / 2;
            const std::uint64_t wanted = taken + count * (from_front ? one_from_front : one_from_back);
            if (share.taken.compare_exchange_weak(seen, wanted, std::memory_order_relaxed)) {
                const std::size_t block = from_front ? front : back - count;
                loop_->run_range(loop_->first + blocks_.start(block), loop_->first + blocks_.start(block + count));
                seen = wanted;
            }
        }
    }

    Loop* loop_ = nullptr;
    std::uint64_t untouched_ = 0;  // The word of a share from which this loop has taken nothing.
    Parts blocks_;
    std::vector<Share> shares_;
};

}  // namespace

std::unique_ptr<LoopTeam> LoopTeam::with_shares(int workers) { return std::make_unique<SharesTeam>(workers); }

}  // namespace rwflow::detail
