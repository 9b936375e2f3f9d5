// Plain values and text, to and from a string of bytes. All ranks have one byte order.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/assert.hpp"

namespace rwflow::detail::net {

template <class T>
void put(std::string& out, const T& value) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

inline void put_text(std::string& out, std::string_view text) {
    put(out, static_cast<std::uint32_t>(text.size()));
    out += text;
}

inline std::string_view take_bytes(std::string_view& in, std::size_t size_bytes) noexcept {
    RWFLOW_ASSERT(size_bytes <= in.size());
    const std::string_view taken = in.substr(0, size_bytes);
    in.remove_prefix(size_bytes);
    return taken;
}

template <class T>
T take(std::string_view& in) noexcept {
    T value;
    std::memcpy(&value, take_bytes(in, sizeof value).data(), sizeof value);
    return value;
}

inline std::string_view take_text(std::string_view& in) noexcept { return take_bytes(in, take<std::uint32_t>(in)); }

inline std::string_view as_text(std::span<const std::byte> bytes) noexcept {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace rwflow::detail::net
