// The buffers of a running program, and the data in them. Every word of a part holds the part's value.
#pragma once

#include <optional>
#include <rwflow/storage.hpp>

#include "tools/commands/stress/program.hpp"

namespace rwflow::stress {

using Word = std::uint64_t;

/// What a body has got for its step's source and target.
struct Views {
    std::span<const Word> source{};
    std::span<Word> target{};
};

class Buffers {
public:
    Buffers(Engine& engine, const Program& program, std::optional<Device> gpu);

    void renew(unsigned buffer);
    void clear_errors();
    [[nodiscard]] Buffer<Word> slice(Stretch stretch) const;
    [[nodiscard]] Device device_of(const Step& step) const noexcept;

    [[nodiscard]] std::uint64_t hash(const Step& step, Views views, std::uint64_t hash) const noexcept;
    void write(const Step& step, Views views, std::uint64_t hash, Stream stream) const;

    Storage storage;

private:
    std::size_t part_words_;
    std::optional<Device> gpu_;
    Device far_;
    std::array<Buffer<Word>, buffer_count> buffers_;
};

}  // namespace rwflow::stress
