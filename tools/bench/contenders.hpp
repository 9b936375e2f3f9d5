// The runtimes that `rwflow bench` compares, and which of them are at hand.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "tools/bench/driver.hpp"

namespace rwflow::bench {

struct RuntimeTraits {
    std::string_view name;
    /// It derives dependencies from accesses, as rwflow does. The others are handed their edges.
    bool tracks_accesses = false;
    /// The pushing thread is one of its workers, so a round trip would never leave that thread.
    bool pusher_is_worker = false;
    std::string_view how_to_get{};
};

inline constexpr RuntimeTraits own_traits{.name = "rwflow", .tracks_accesses = true};
/// rwflow through `Storage::push`. `own_traits` stands for `Engine::push` on bare variables, and for the pool.
inline constexpr RuntimeTraits buffers_traits{.name = "rwflow-buffers", .tracks_accesses = true};

inline constexpr std::array<RuntimeTraits, 5> peer_traits{{
    {.name = "libgomp", .tracks_accesses = true, .pusher_is_worker = true, .how_to_get = "apt-get install g++"},
    {.name = "libomp",
     .tracks_accesses = true,
     .pusher_is_worker = true,
     .how_to_get = "apt-get install clang libomp-dev"},
    {.name = "starpu", .tracks_accesses = true, .how_to_get = "apt-get install libstarpu-dev"},
    {.name = "tbb", .pusher_is_worker = true, .how_to_get = "apt-get install libtbb-dev"},
    {.name = "taskflow", .how_to_get = "put the folder that holds taskflow/taskflow.hpp in CPLUS_INCLUDE_PATH"},
}};

struct Contender {
    RuntimeTraits traits;
    Driver driver;
    std::string version;

    [[nodiscard]] bool is_peer() const noexcept { return !traits.name.starts_with(own_traits.name); }
};

struct Absence {
    std::string_view name;
    std::string reason;
};

struct Field {
    std::vector<Contender> contenders;  ///< rwflow is the first, and the peers are the last.
    std::vector<Absence> left_out;

    [[nodiscard]] const Contender& own() const { return contenders.front(); }
    /// Null if buffers are not measured.
    [[nodiscard]] const Contender* on_buffers() const {
        return contenders.size() > 1 && !contenders[1].is_peer() ? &contenders[1] : nullptr;
    }
    [[nodiscard]] bool has_peers() const { return contenders.back().is_peer(); }
};

/// A driver that every build has.
/// @throws std::runtime_error  if it is missing, and says how to build it.
Driver own_driver(std::string_view name, int timeout_seconds, std::vector<std::string> environment = {});

/// rwflow, and those of `peers` whose drivers start. Peers keep their files in `scratch_folder`.
/// A driver's name is `prefix` and then its contender's.
Field assemble_field(const std::vector<RuntimeTraits>& peers, const std::filesystem::path& scratch_folder,
                     int timeout_seconds, const std::string& prefix, bool with_buffers);

}  // namespace rwflow::bench
