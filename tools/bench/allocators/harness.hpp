// The main program of an allocator's driver. It is a template, so that no allocator pays for an indirect call.
//
//     DRIVER version
//     DRIVER size BYTES            result NANOSECONDS
//     DRIVER replay FILE PASSES    result NANOSECONDS RESIDENT_BYTES HIGH_WATER_BYTES
//
// FILE has a line for each event: 1 to allocate or 0 to release, the block's index, and its size.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "tools/bench/allocators/events.hpp"

namespace rwflow::bench {

template <class Type>
concept Allocator = requires(Type allocator, void* block, std::size_t size_bytes) {
    { Type::version() } -> std::same_as<std::string>;
    { allocator.allocate(size_bytes) } -> std::same_as<void*>;  // Null if there is no room.
    allocator.release(block, size_bytes);
    { allocator.high_water_bytes() } -> std::same_as<std::size_t>;  // 0 if it does not say.
};

inline constexpr std::size_t touch_stride_bytes = 4096;
inline constexpr double min_sample_ns = 20e6;

template <class Pass>
double time_ns(Pass pass) {
    const auto start = std::chrono::steady_clock::now();
    pass();
    return std::chrono::duration<double, std::nano>{std::chrono::steady_clock::now() - start}.count();
}

template <class Pass>
double mean_ns(Pass pass) {
    double total_ns = 0;
    int passes = 0;
    for (; total_ns < min_sample_ns; ++passes) {
        total_ns += time_ns(pass);
    }
    return total_ns / passes;
}

[[gnu::always_inline]] inline void* touch(void* block, std::size_t size_bytes, unsigned char mark) {
    if (block == nullptr) [[unlikely]] {
        throw std::runtime_error{"out of memory"};
    }
    for (std::size_t offset = 0; offset < size_bytes; offset += touch_stride_bytes) {
        static_cast<volatile unsigned char*>(block)[offset] = mark;
    }
    return block;
}

/// A line of /proc/self/status, such as "VmHWM:".
inline std::size_t status_bytes(const std::string& key) {
    std::ifstream status{"/proc/self/status"};
    for (std::string word; status >> word;) {
        if (std::size_t kibibytes = 0; word == key && status >> kibibytes) {
            return kibibytes * 1024;
        }
    }
    throw std::runtime_error{"/proc/self/status has no " + key};
}

template <Allocator Type>
void time_size(std::size_t size_bytes) {
    Type allocator;
    // Enough for the clock not to count.
    const std::size_t turns = 1 + (std::size_t{64} << 20) / std::max(size_bytes, touch_stride_bytes);
    const auto pass = [&allocator, turns, size_bytes] {
        for (std::size_t turn = 0; turn < turns; ++turn) {
            allocator.release(touch(allocator.allocate(size_bytes), size_bytes, 1), size_bytes);
        }
    };
    mean_ns(pass);
    std::cout << "result " << mean_ns(pass) / static_cast<double>(turns) << '\n';
}

template <Allocator Type>
void time_replay(const std::string& path, int passes) {
    std::vector<Event> events;
    std::ifstream file{path};
    for (Event event; file >> event.allocates >> event.block >> event.size_bytes;) {
        events.push_back(event);
    }
    if (events.empty()) {
        throw std::runtime_error{"no events in " + path};
    }
    std::vector<void*> blocks(events.size() / 2);

    const std::size_t resident_before = status_bytes("VmRSS:");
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
    double total_ns = 0;
    for (int i = 0; i < passes; ++i) {
        total_ns += time_ns(pass);
    }
    std::cout << "result " << total_ns / passes << ' '
              << std::max(status_bytes("VmHWM:"), resident_before + touch_stride_bytes) - resident_before << ' '
              << allocator.high_water_bytes() << '\n';
}

template <Allocator Type>
int run_driver(const std::vector<std::string>& arguments) try {
    if (arguments.size() == 2 && arguments[1] == "version") {
        std::cout << "result " << Type::version() << '\n';
    } else if (arguments.size() == 3 && arguments[1] == "size") {
        time_size<Type>(std::stoull(arguments[2]));
    } else if (arguments.size() == 4 && arguments[1] == "replay") {
        time_replay<Type>(arguments[2], std::stoi(arguments[3]));
    } else {
        std::cerr << "This program is a part of \"rwflow bench\". Run that instead.\n";
        return 2;
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}

}  // namespace rwflow::bench
