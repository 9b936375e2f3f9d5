#include "tools/commands/explore/shared_input.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <stdexcept>

namespace rwflow::cli {

SharedInput::SharedInput() {
    struct stat status {};
    if (fstat(STDIN_FILENO, &status) != 0) {
        static_cast<void>(open("/dev/null", O_RDONLY));  // Or a pipe of ours would get its number.
    } else if (S_ISREG(status.st_mode)) {
        file_offset_ = lseek(STDIN_FILENO, 0, SEEK_CUR);
    } else {
        ended_ = isatty(STDIN_FILENO) != 0;
    }
}

Descriptor SharedInput::begin() {
    if (file_offset_ >= 0) {
        lseek(STDIN_FILENO, file_offset_, SEEK_SET);
        return Descriptor{fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)};
    }
    Pipe pipe = make_pipe();
    fcntl(pipe.writer.number(), F_SETFL, O_NONBLOCK);
    to_program_ = std::move(pipe.writer);
    given_bytes_ = 0;
    close_at_end();
    return std::move(pipe.reader);
}

pollfd SharedInput::wanted() const noexcept {
    if (to_program_.number() < 0 || given_bytes_ < kept_.size()) {
        return {.fd = to_program_.number(), .events = POLLOUT, .revents = 0};
    }
    return {.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
}

void SharedInput::feed() {
    const auto failed = [](ssize_t count) { return count < 0 && errno != EAGAIN && errno != EINTR; };
    if (given_bytes_ < kept_.size()) {
        const ssize_t count = ::write(to_program_.number(), &kept_[given_bytes_], kept_.size() - given_bytes_);
        given_bytes_ += count > 0 ? static_cast<std::size_t>(count) : 0;
        if (failed(count)) {
            to_program_ = {};
        }
    } else {
        std::array<char, 65536> chunk{};
        const ssize_t count = ::read(STDIN_FILENO, chunk.data(), chunk.size());
        ended_ = count == 0 || failed(count);
        kept_.append(chunk.data(), count > 0 ? static_cast<std::size_t>(count) : 0);
        if (kept_.size() > max_bytes) {
            throw std::invalid_argument{
                "the program reads more than 256 MiB from a pipe, which cannot be kept for the next run. Redirect "
                "stdin from a file."};
        }
    }
    close_at_end();
}

void SharedInput::close_at_end() {
    if (ended_ && given_bytes_ == kept_.size()) {
        to_program_ = {};
    }
}

}  // namespace rwflow::cli
