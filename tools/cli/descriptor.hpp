// An open file or pipe.
#pragma once

#include <unistd.h>

#include <utility>

namespace rwflow::cli {

class Descriptor {
public:
    Descriptor() = default;
    explicit Descriptor(int number) noexcept : number_{number} {}
    Descriptor(Descriptor&& other) noexcept : number_{std::exchange(other.number_, -1)} {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(number_, other.number_);
        return *this;
    }
    ~Descriptor() {
        if (number_ >= 0) {
            close(number_);
        }
    }

    /// -1 if there is none, which `poll` skips.
    [[nodiscard]] int number() const noexcept { return number_; }

private:
    int number_ = -1;
};

struct Pipe {
    Descriptor reader;
    Descriptor writer;
};

/// @throws std::system_error
Pipe make_pipe();

}  // namespace rwflow::cli
