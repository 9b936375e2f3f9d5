// The files on which some buffers of a running program lie. It reads them behind the storage's back.
#pragma once

#include <deque>
#include <string>

#include "tools/commands/stress/observation.hpp"
#include "tools/commands/stress/program.hpp"

namespace rwflow::stress {

/// A file with a header, the cells of one buffer, and a trailer.
class CellFile {
public:
    /// Odd, so that no cell is aligned in the file.
    static constexpr std::size_t margin_bytes = 13;

    /// If `as_zeros`, the file ends after its header, and the storage must extend it.
    CellFile(std::string path, std::size_t cell_bytes, bool as_zeros);
    CellFile(const CellFile&) = delete;
    CellFile& operator=(const CellFile&) = delete;
    ~CellFile();

    [[nodiscard]] const std::string& path() const noexcept { return path_; }
    /// A hash of these cells, or nothing if the file's length, its header or its trailer has changed.
    [[nodiscard]] Observation look_at(const Patch& patch) const;

    /// The step that has dropped its buffer.
    const Step* dropped_by = nullptr;

private:
    std::string path_;
    std::size_t cell_bytes_;
    std::size_t trailer_bytes_;
};

/// They outlive the engine, so that what it has written back can be checked.
struct Files {
    std::string directory;
    std::deque<CellFile> all{};
};

}  // namespace rwflow::stress
