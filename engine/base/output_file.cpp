#include "engine/base/output_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

namespace rwflow::detail::os {

WriteSignalsHeld::WriteSignalsHeld() noexcept {
    sigemptyset(&fatal_);
    sigaddset(&fatal_, SIGPIPE);
    sigaddset(&fatal_, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal_, &former_);
}

WriteSignalsHeld::~WriteSignalsHeld() { pthread_sigmask(SIG_SETMASK, &former_, nullptr); }

void WriteSignalsHeld::discard_for(int error) const noexcept {
    for (const timespec at_once{};
         (error == EPIPE || error == EFBIG) && sigtimedwait(&fatal_, nullptr, &at_once) > 0;) {
    }
}

bool OutputFile::open(const std::string& path) {
    descriptor_ = ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    struct stat status {};
    if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) {
        throw std::system_error{errno, std::generic_category()};
    }
    if (S_ISCHR(status.st_mode)) {
        return true;
    }
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {  // Some file systems have no locks.
        close();
        return false;
    }
    // ext4 takes a truncation as the start of a replacement, and then writes all out when the file is closed.
    if (fstat(descriptor_, &status) != 0 || (status.st_size != 0 && ftruncate(descriptor_, 0) != 0)) {
        throw std::system_error{errno, std::generic_category()};
    }
    return true;
}

void OutputFile::append(std::string_view bytes) const {
    if (bytes.empty()) {
        return;
    }
    const WriteSignalsHeld held;
    while (!bytes.empty()) {
        const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
        if (const int error = errno; count < 0 && error != EINTR) {
            held.discard_for(error);
            throw std::system_error{error, std::generic_category()};
        }
        bytes.remove_prefix(count < 0 ? 0 : static_cast<std::size_t>(count));
    }
}

void OutputFile::close() noexcept {
    if (descriptor_ >= 0) {
        ::close(std::exchange(descriptor_, -1));
    }
}

std::string program_name() { return program_invocation_short_name; }

bool is_forked_copy() {
    constexpr unsigned long forked_without_exec = 0x40;  // PF_FORKNOEXEC
    std::string line;
    std::getline(std::ifstream{"/proc/self/stat"}, line, '\0');
    std::istringstream fields{line.substr(line.rfind(')') + 1)};
    std::string skipped;
    for (int before_flags = 0; before_flags < 6; ++before_flags) {
        fields >> skipped;
    }
    unsigned long flags = 0;
    return fields >> flags && (flags & forked_without_exec) != 0;
}

}  // namespace rwflow::detail::os
