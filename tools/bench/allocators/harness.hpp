// The main program of an allocator's driver. It is a template, so that no allocator pays for an indirect call.
//
//     DRIVER version
//     DRIVER size BYTES            result NANOSECONDS
//     DRIVER replay FILE PASSES    result NANOSECONDS RESIDENT_BYTES HIGH_WATER_BYTES
//
// FILE has a line for each event: 1 to allocate or 0 to release, the block's index, and its size.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <algorithm>
#include "tools/bench/allocators/events.hpp"
#include "tools/bench/harness/clock.hpp"
#include "tools/bench/harness/reply.hpp"
#include "tools/bench/harness/resident.hpp"

namespace rwflow::bench {

template <class Type>
concept Allocator = requires(Type allocator, void* block, std::size_t size_bytes) {
    { Type::version() } -> std::same_as<std::string>;
    { allocator.allocate(size_bytes) } -> std::same_as<void*>;  // Null if there is no room.
    allocator.release(block, size_bytes);
    { allocator.high_water_bytes() } -> std::same_as<std::size_t>;  // 0 if it does not say.
};

inline constexpr std::size_t touch_stride_bytes = 4096;

[[gnu::always_inline]] inline void* touch(void* block, std::size_t size_bytes, unsigned char mark) {
    if (block == nullptr) [[unlikely]] {
        throw std::runtime_error{"out of memory"};
    }
    for (std::size_t offset = 0; offset < size_bytes; offset += touch_stride_bytes) {
        static_cast<volatile unsigned char*>(block)[offset] = mark;
    }
    return block;
}

template <Allocator Type>
std::string time_size(std::size_t size_bytes) {
    Type allocator;
    // Enough for the clock not to count.
    const std::size_t turns = 1 + (std::size_t{64} << 20) / std::max(size_bytes, touch_stride_bytes);
    const auto pass = [&allocator, turns, size_bytes] {
        for (std::size_t turn = 0; turn < turns; ++turn) {
            allocator.release(touch(allocator.allocate(size_bytes), size_bytes, 1), size_bytes);
        }
    };
    const auto timed_pass = [&pass] { return elapsed_ns(pass); };
    steady_mean_ns(timed_pass);
    return result_of({steady_mean_ns(timed_pass) / static_cast<double>(turns)});
}

template <Allocator Type>
std::string time_recording(const std::string& path, int passes) {
    std::vector<Event> events;
    std::ifstream file{path};
    for (Event event; file >> event.allocates >> event.block >> event.size_bytes;) {
        events.push_back(event);
    }
    if (events.empty()) {
        throw std::runtime_error{"no events in " + path};
    }
    std::vector<void*> blocks(events.size() / 2);

    const std::size_t resident_before = resident_bytes();
    Type allocator;
    const auto pass = [&] {
        for (const Event& event : events) {
            void*& block = blocks.at(event.block);
            const auto mark = static_cast<unsigned char>(1 + event.block % 255);
            if (event.allocates) {
                block = touch(allocator.allocate(event.size_bytes), event.size_bytes, mark);
                continue;
            }
            const auto* bytes = static_cast<const volatile unsigned char*>(block);
            if (bytes[0] != mark || bytes[(event.size_bytes - 1) & -touch_stride_bytes] != mark) {
                throw std::runtime_error{"a live block was overwritten"};
            }
            allocator.release(block, event.size_bytes);
        }
    };
    const double pass_ns = mean_ns(passes, [&pass] { return elapsed_ns(pass); });
    const std::size_t added_bytes =
        std::max(peak_resident_bytes(), resident_before + touch_stride_bytes) - resident_before;
    return result_of({pass_ns, static_cast<double>(added_bytes), static_cast<double>(allocator.high_water_bytes())});
}

template <Allocator Type>
std::string answer_for(const std::vector<std::string>& words) {
    if (words.size() == 2 && words[1] == "version") {
        return Type::version();
    }
    if (words.size() == 3 && words[1] == "size") {
        return time_size<Type>(std::stoull(words[2]));
    }
    if (words.size() == 4 && words[1] == "replay") {
        return time_recording<Type>(words[2], std::stoi(words[3]));
    }
    refuse_arguments();
}

template <Allocator Type>
int run_driver(const std::vector<std::string>& words) {
    return reply(words, answer_for<Type>);
}

}  // namespace rwflow::bench
