// Pictures on disk.
#pragma once

#include <rwflow/ops/image.hpp>

#include "ops/io/input_stream.hpp"

namespace rwflow::detail {

inline constexpr std::size_t max_picture_bytes = std::size_t{256} << 20;

/// Returns `use(content)`. What is wrong with the file becomes an `ImageError` that names it.
template <class Use>
auto with_picture_file(const std::string& path, Use use) {
    try {
        const std::string content = InputStream{path, max_picture_bytes}.read_rest();
        return use(std::as_bytes(std::span{content}));
    } catch (const std::invalid_argument& error) {
        throw ops::ImageError{unreadable(path) + error.what()};
    }
}

}  // namespace rwflow::detail
