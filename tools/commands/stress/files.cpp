#include "tools/commands/stress/files.hpp"

#include <cstdio>
#include <fstream>
#include <stdexcept>

#include "engine/base/text.hpp"

namespace rwflow::stress {
namespace {

constexpr char margin_filler = '#';

}  // namespace

CellFile::CellFile(std::string path, std::size_t cell_bytes, bool as_zeros)
    : path_{std::move(path)}, cell_bytes_{cell_bytes}, trailer_bytes_{as_zeros ? 0 : margin_bytes} {
    std::string bytes(margin_bytes, margin_filler);
    for (unsigned cell = 0; !as_zeros && cell < cells_per_buffer; ++cell) {
        bytes.append(cell_bytes, static_cast<char>(first_value_in_file(cell)));
    }
    bytes.append(trailer_bytes_, margin_filler);
    if (!(std::ofstream{path_, std::ios::binary} << bytes << std::flush)) {
        throw std::runtime_error{"cannot write " + detail::quote(path_)};
    }
}

CellFile::~CellFile() { static_cast<void>(std::remove(path_.c_str())); }

Observation CellFile::look_at(const Patch& patch) const {
    const std::size_t length = margin_bytes + cells_per_buffer * cell_bytes_ + trailer_bytes_;
    std::string bytes(length + 1, 0);
    std::ifstream file{path_, std::ios::binary};
    file.read(bytes.data(), static_cast<std::streamsize>(bytes.size()));
    bytes.resize(static_cast<std::size_t>(file.gcount()));
    if (bytes.size() != length || !bytes.starts_with(std::string(margin_bytes, margin_filler)) ||
        !bytes.ends_with(std::string(trailer_bytes_, margin_filler))) {
        return nothing_seen;
    }
    const auto* const cells = reinterpret_cast<const std::uint8_t*>(bytes.data()) + margin_bytes;
    return saw(hash_cells(patch, cells + patch.first * cell_bytes_, cell_bytes_, 0, 0));
}

}  // namespace rwflow::stress
