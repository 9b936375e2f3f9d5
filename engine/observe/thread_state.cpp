#include "engine/observe/thread_state.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/syscall.h>

#include <fstream>
#include <string>

namespace rwflow::detail::trace {
namespace {

// CPython keeps the GIL's mutex and condition variable inside this object. So a wait for the GIL shows wherever it
// happens, also in the middle of a body, where no binding could time it.
constexpr const char* python_state = "_PyRuntime";

bool is_in_interpreter(std::uintptr_t address) noexcept {
    const void* start = dlsym(RTLD_DEFAULT, python_state);
    Dl_info found{};
    void* symbol = nullptr;
    return start != nullptr && dladdr1(start, &found, &symbol, RTLD_DL_SYMENT) != 0 && symbol != nullptr &&
           address - reinterpret_cast<std::uintptr_t>(start) < static_cast<const ElfW(Sym)*>(symbol)->st_size;
}

// The state follows the thread's name, which may have any character.
bool sleeps_for_disk(const std::string& folder) {
    std::ifstream file{folder + "stat"};
    std::string line;
    std::getline(file, line);
    const std::size_t name_end = line.rfind(')');
    return name_end != std::string::npos && line.compare(name_end, 3, ") D") == 0;
}

}  // namespace

bool has_interpreter() noexcept { return dlsym(RTLD_DEFAULT, python_state) != nullptr; }

std::optional<ThreadState> state_of_thread(int thread_id) {
    const std::string folder = "/proc/self/task/" + std::to_string(thread_id) + '/';
    std::ifstream file{folder + "syscall"};
    std::string call;
    if (!(file >> call)) {
        return std::nullopt;
    }
    if (call == "running") {
        return ThreadState::running;
    }
    if (std::uintptr_t address = 0; call == std::to_string(SYS_futex) && file >> std::hex >> address) {
        return is_in_interpreter(address) ? ThreadState::interpreter : ThreadState::lock;
    }
    return sleeps_for_disk(folder) ? ThreadState::disk : ThreadState::asleep;
}

}  // namespace rwflow::detail::trace
