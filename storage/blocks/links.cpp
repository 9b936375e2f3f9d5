#include "storage/blocks/links.hpp"

#include <cstring>
#include <memory>

namespace rwflow::detail {
namespace {

constexpr std::size_t relay_bytes = std::size_t{1} << 20;

void copy_on_stream(Gpu& gpu, GpuStream& stream, const Marks& earlier, const cuda::Copy& copy) {
    if (gpu.lost()) {
        throw gpu.loss();
    }
    for (const Mark mark : earlier) {
        gpu.follow(stream, mark);
    }
    const Mark mark = gpu.copy(stream, copy);
    if (!mark.settled()) {
        gpu.synchronize(stream);
    }
    if (!mark.passed()) {
        throw gpu.loss();
    }
}

void read_end(const Devices& devices, const LinkEnd& end, std::size_t offset, std::span<std::byte> into) {
    if (end.place == LinkEnd::zeros) {
        std::memset(into.data(), 0, into.size());
    } else if (end.place == 0) {
        std::memcpy(into.data(), end.block + offset, into.size());
    } else if (end.place == base_place) {
        end.file->read(offset, into);
    } else if (end.place == spill_place) {
        devices.spill_file().read(end.extent, offset, into);
    } else if (is_gpu(end.place)) {
        Gpu& gpu = devices.gpu_space(end.place).gpu;
        copy_on_stream(gpu, gpu.relays(), end.earlier,
                       {into.data(), -1, end.block + offset, gpu.info.index, into.size()});
    } else {
        devices.space(end.place).options.copy_out(into.data(), end.block + offset, into.size());
    }
}

// For any end but the host's.
void write_end(const Devices& devices, const LinkEnd& end, std::size_t offset, std::span<const std::byte> from) {
    if (end.place == base_place) {
        end.file->write(offset, from);
    } else if (end.place == spill_place) {
        devices.spill_file().write(end.extent, offset, from);
    } else if (is_gpu(end.place)) {
        Gpu& gpu = devices.gpu_space(end.place).gpu;
        copy_on_stream(gpu, gpu.copies_in(), end.earlier,
                       {end.block + offset, gpu.info.index, from.data(), -1, from.size()});
    } else {
        devices.space(end.place).options.copy_in(end.block + offset, from.data(), from.size());
    }
}

// Pieces that are adjacent in the target are written together.
void relay_pieces(const Devices& devices, const LinkEnd& source, const LinkEnd& target,
                  std::span<const CopyPiece> pieces) {
    const std::size_t room_bytes = std::min(pieces.back().to + pieces.back().size_bytes - pieces[0].to, relay_bytes);
    const auto relay = std::make_unique_for_overwrite<std::byte[]>(room_bytes);  // NOLINT(*-avoid-c-arrays)
    ByteRange held;
    for (CopyPiece rest : pieces) {
        while (rest.size_bytes != 0) {
            if (held.end != rest.to || held.end - held.begin == room_bytes) {
                if (held.begin != held.end) {
                    write_end(devices, target, held.begin, {relay.get(), held.end - held.begin});
                }
                held = {rest.to, rest.to};
            }
            const std::size_t step_bytes = std::min(rest.size_bytes, room_bytes - (held.end - held.begin));
            read_end(devices, source, rest.from, {relay.get() + (held.end - held.begin), step_bytes});
            held.end += step_bytes;
            rest = {rest.from + step_bytes, rest.to + step_bytes, rest.size_bytes - step_bytes};
        }
    }
    write_end(devices, target, held.begin, {relay.get(), held.end - held.begin});
}

}  // namespace

void copy_pieces(const Devices& devices, const LinkEnd& source, const LinkEnd& target,
                 std::span<const CopyPiece> pieces) {
    if (target.place == 0 && source.place == base_place) {
        source.file->read(pieces, target.block);
    } else if (source.place == 0 && target.place == base_place) {
        target.file->write(pieces, source.block);
    } else if (target.place == 0) {
        for (const CopyPiece& piece : pieces) {
            read_end(devices, source, piece.from, {target.block + piece.to, piece.size_bytes});
        }
    } else if (source.place == 0 && (pieces.size() == 1 || is_disk(target.place))) {
        for (const CopyPiece& piece : pieces) {
            write_end(devices, target, piece.to, {source.block + piece.from, piece.size_bytes});
        }
    } else {
        relay_pieces(devices, source, target, pieces);
    }
}

}  // namespace rwflow::detail
