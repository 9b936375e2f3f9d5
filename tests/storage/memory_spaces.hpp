// Resources that check how they are used, and a second memory space.
#pragma once

#include <cstring>
#include <map>

#include "tests/support/executors.hpp"

namespace rwflow::test {

inline constexpr std::size_t kibi = 1024;
inline constexpr std::size_t mebi = kibi * kibi;

/// Knows each block that is out, and fails on request.
class WatchedMemory : public MemoryResource {
public:
    std::atomic<long> fail_at{-1};  // The index of the first call that fails,
    std::atomic<long> failures{1};  // and how many in a row do.
    std::atomic<std::size_t> capacity_bytes{SIZE_MAX};
    std::atomic<long> calls{0};
    std::atomic<int> bad_releases{0};
    std::atomic<std::size_t> live_bytes{0};
    std::atomic<std::size_t> peak_bytes{0};

    void* allocate(std::size_t size_bytes, std::size_t alignment_bytes) override {
        const std::lock_guard guard{mutex_};
        const long call = calls++;
        if ((fail_at >= 0 && call >= fail_at && call - fail_at < failures) ||
            size_bytes > capacity_bytes - live_bytes) {
            return nullptr;
        }
        void* block = ::operator new (size_bytes, std::align_val_t{alignment_bytes});
        std::memset(block, 0xee, std::min(size_bytes, 64 * kibi));
        blocks_[block] = {size_bytes, alignment_bytes};
        peak_bytes = std::max<std::size_t>(peak_bytes, live_bytes += size_bytes);
        return block;
    }
    void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept override {
        const std::lock_guard guard{mutex_};
        const auto known = blocks_.extract(block);
        if (known.empty() || known.mapped() != std::pair{size_bytes, alignment_bytes}) {
            ++bad_releases;
            return;
        }
        live_bytes -= size_bytes;
        std::memset(block, 0xdd, std::min(size_bytes, 64 * kibi));
        ::operator delete (block, std::align_val_t{alignment_bytes});
    }

private:
    std::mutex mutex_;
    std::map<void*, std::pair<std::size_t, std::size_t>> blocks_;
};

/// Its addresses lie in the kernel's half of the address space, so whatever touches one without `open` crashes.
class FarMemory : public WatchedMemory {
public:
    std::atomic<std::size_t> bytes_in{0};
    std::atomic<std::size_t> bytes_out{0};
    std::atomic<bool> copies_fail{false};

    template <class T>
    static T* flip(T* pointer) {
        return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(pointer) ^ (std::uintptr_t{0xffff8} << 44));
    }
    template <class T>
    static std::span<T> open(View<T> view) {
        return {flip(view.data()), view.size()};
    }

    void* allocate(std::size_t size_bytes, std::size_t alignment_bytes) override {
        void* block = WatchedMemory::allocate(size_bytes, alignment_bytes);
        return block != nullptr ? flip(block) : nullptr;
    }
    void release(void* block, std::size_t size_bytes, std::size_t alignment_bytes) noexcept override {
        WatchedMemory::release(flip(block), size_bytes, alignment_bytes);
    }
};

inline Device add_far_device(Storage& storage, const std::shared_ptr<FarMemory>& memory, std::size_t budget_bytes = 0) {
    const auto copy = [memory](void* to, const void* from, std::size_t size_bytes) {
        if (memory->copies_fail) {
            throw std::runtime_error{"the link is down"};
        }
        std::memcpy(to, from, size_bytes);
        return size_bytes;
    };
    return storage.add_device(
        {.name = "far",
         .resource = memory,
         .copy_in = [=](void* to, const void* from,
                        std::size_t size) { memory->bytes_in += copy(FarMemory::flip(to), from, size); },
         .copy_out = [=](void* to, const void* from,
                         std::size_t size) { memory->bytes_out += copy(to, FarMemory::flip(from), size); },
         .budget_bytes = budget_bytes});
}

template <class T>
auto fill(T value) {
    return [value](View<T> out) { std::ranges::fill(out, value); };
}

inline constexpr auto ignore = [](const auto&... /*views*/) {};

template <class T>
std::vector<T> contents(Storage& storage, const Buffer<T>& buffer) {
    const auto guard = storage.host_read(buffer);
    return {guard.begin(), guard.end()};
}

}  // namespace rwflow::test
