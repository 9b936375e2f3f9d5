// Loads, uses and unloads a plugin again and again, and fails if anything of it stays. It does not link rwflow.
//
// Usage: reload ROUNDS PLUGIN [LIBRARY THAT STAYS LOADED...]
#include <dlfcn.h>
#include <malloc.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

#include "tests/embedding/process.hpp"

namespace {

namespace test = rwflow::test;

void require(bool condition, const char* complaint) {
    if (!condition) {
        std::fprintf(stderr, "%s\n", complaint);
        std::_Exit(1);
    }
}

void* load(const char* path) {
    void* library = dlopen(path, RTLD_NOW);
    require(library != nullptr, library != nullptr ? "" : dlerror());
    return library;
}

void run(void* plugin, int round) {
    require(reinterpret_cast<int (*)(int)>(dlsym(plugin, "plugin_job"))(round) == round, "the job's result is wrong");
}

long mappings_of(std::string_view name) {
    std::ifstream maps{"/proc/self/maps"};
    long count = 0;
    for (std::string line; std::getline(maps, line);) {
        count += line.find(name) != std::string::npos ? 1 : 0;
    }
    return count;
}

// Without the heap, whose top moves with the order of allocations.
long mapped_bytes() {
    long pages = 0;
    std::ifstream{"/proc/self/statm"} >> pages;
    return pages * sysconf(_SC_PAGESIZE) - static_cast<long>(mallinfo2().arena);
}

long heap_bytes() { return static_cast<long>(mallinfo2().uordblks + mallinfo2().hblkhd); }

}  // namespace

int main(int count, char** arguments) {
    require(count >= 3, "usage: reload ROUNDS PLUGIN [LIBRARY...]");
    const int rounds = std::stoi(arguments[1]);
    const char* path = arguments[2];
    mallopt(M_ARENA_MAX, 1);  // Or a thread may map an arena in any round.
    for (int index = 3; index < count; ++index) {
        load(arguments[index]);
    }
    const long threads = test::thread_count(), own_mappings = mappings_of("/librwflow");
    const auto unload = [&](void* plugin) {
        require(dlclose(plugin) == 0 && dlopen(path, RTLD_NOW | RTLD_NOLOAD) == nullptr, "the plugin stays loaded");
    };
    const auto cycle = [&](int round) {
        void* plugin = load(path);
        run(plugin, round);
        unload(plugin);
    };

    // A thread that has used it neither keeps it loaded, nor calls it when it exits.
    std::thread{[&] { cycle(0); }}.join();
    for (int round = 0; round < 20; ++round) {  // Until the C library's own caches are full.
        cycle(round);
    }
    require(test::threads_fall_to(threads), "a thread stays");
    const long heap = heap_bytes(), mapped = mapped_bytes(), files = test::entries_in("/proc/self/fd");
    for (int round = 0; round < rounds; ++round) {
        cycle(round);
    }
    const long more_heap = heap_bytes() - heap, more_mapped = mapped_bytes() - mapped;
    std::printf("after %d rounds: %+ld bytes of heap, %+ld bytes mapped\n", rounds, more_heap, more_mapped);
    require(std::fflush(stdout) == 0 && test::threads_fall_to(threads), "a thread stays");
    require(mappings_of("/librwflow") == own_mappings, "the library stays loaded");
    require(test::entries_in("/proc/self/fd") == files, "a file stays open");
    // The smallest leak in each round would be 32 bytes of heap, or a page.
    require(more_heap < 16L * rounds, "the heap grows");
    require(more_mapped < 2048L * rounds, "the mappings grow");
    require(test::holds_in_child([] { return true; }), "a fork handler stays");

    if (count == 3) {  // Only its own unloading tells rwflow.
        int runs = 0;
        void* plugin = load(path);
        reinterpret_cast<void (*)(int*)>(dlsym(plugin, "plugin_leave_work"))(&runs);
        unload(plugin);
        require(runs == 100, "the work of an engine that was left alive is lost");
        require(test::threads_fall_to(threads), "a thread of an engine that was left alive stays");
    }
}
