// The buffers of a storage that are on files: opening them, and writing their changes back.
#pragma once

#include <vector>

#include "storage/blocks/copier.hpp"

namespace rwflow::detail {

class Files {
public:
    Files(Core& core, StorageMutex& mutex, Copier& copier) noexcept : core_{core}, mutex_{mutex}, copier_{copier} {}

    /// Lists a new buffer that has its file. Waits for the write-back of dropped buffers on the same bytes.
    /// @throws std::invalid_argument  if one of those still has a handle.
    void add(BufferState& buffer);
    void note_drop(const BufferState& buffer) noexcept;
    /// The buffer's last operation has ended. A failure to write its changes goes to `wait_all`.
    void close(std::shared_ptr<Residency> last) noexcept;

    /// Pushes a reader of the access that writes its changes back, and returns a variable that stands for its end.
    /// The variable is empty if there are no changes.
    [[nodiscard]] Var push_write_back(const Access& access);

    void recover_in_child() noexcept;

private:
    struct Open {
        const BufferState* buffer;
        bool dropped = false;
    };

    struct Closing;

    [[nodiscard]] bool has_changes(BufferState& buffer);
    void write_back(BufferState& buffer, const Region* region);
    [[nodiscard]] std::exception_ptr try_write_back(BufferState& buffer) noexcept;
    void remove(const BufferState& buffer) noexcept;

    Core& core_;
    StorageMutex& mutex_;
    Copier& copier_;
    std::vector<Open> open_;  // The storage's lock guards these two.
    std::vector<Signal*> openers_;
};

}  // namespace rwflow::detail
