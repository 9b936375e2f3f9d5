// A buffer from its making to its release. See Note [Owning a block].
#pragma once

#include "storage/core/storage_core.hpp"

namespace rwflow::detail {

/// A buffer with one handle, which is the result.
[[nodiscard]] BufferRange make_buffer(StorageCore& storage, std::size_t size_bytes, std::size_t alignment_bytes,
                                      std::string_view name);
/// Makes the user's memory the host block of a new buffer.
void wrap_memory(BufferState& buffer, std::span<std::byte> memory, std::shared_ptr<void> keeper);
/// As `make_buffer`, for the bytes of a file.
[[nodiscard]] BufferRange open_file(StorageCore& storage, const std::string& path, const DataFileOptions& options,
                                    std::size_t alignment_bytes);

}  // namespace rwflow::detail
