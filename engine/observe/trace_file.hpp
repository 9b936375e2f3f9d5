// The packets of a trace, and the file that they go to. Only whole packets are written.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "engine/observe/destination.hpp"
#include "engine/observe/format.hpp"
#include "engine/observe/packets.hpp"

namespace rwflow::detail::trace {

/// A field of our extension. One that is 0 is left out, but for the rank.
struct Field {
    unsigned number;
    std::uint64_t value;
};

struct Place {
    std::uint32_t track;
    std::int64_t time_ns;
};

/// A `TracePacket` with a `TrackEvent`, whose further fields go to `out`.
class EventPacket {
public:
    [[gnu::always_inline]] EventPacket(char* at, NearbyNumbers& times, Place place, unsigned type,
                                       bool uses_names) noexcept
        : out{at}, packet_{out.open(proto::trace_packet)} {
        times.put(out, proto::packet::timestamp, static_cast<std::uint64_t>(place.time_ns));
        out.number(proto::packet::sequence_id, 1);
        out.unless_zero(proto::packet::sequence_flags, uses_names ? proto::packet::needs_state : 0);
        event_ = out.open(proto::packet::track_event);
        out.unless_zero(proto::event::type, type);
        out.number(proto::event::track_uuid, place.track);
    }
    [[gnu::always_inline]] char* close() noexcept {
        out.close(event_);
        out.close(packet_);
        return out.position();
    }

    [[gnu::always_inline]] char* close_short() const noexcept {
        out.close_short(event_);
        out.close_short(packet_);
        return out.position();
    }

    Encoder out;

private:
    char* packet_;
    char* event_;
};

/// Its members throw `std::system_error` if the file cannot be written.
class TraceFile {
public:
    /// Either a site's id, or a text.
    struct Name {
        std::string_view text{};
        std::uint32_t site = 0;
    };
    static constexpr std::uint32_t engine_track = 2;

    /// Starts it with the description of the extension, and of the process.
    explicit TraceFile(const Destination& destination);

    [[nodiscard]] const std::string& path() const noexcept { return path_; }

    /// Room for a packet with so many numbers and bytes of text. `commit` takes its end.
    char* reserve(std::size_t fields, std::size_t text_bytes = 0) {
        const std::size_t size_bytes = (fields + 24) * Encoder::field_bytes + text_bytes;
        if (size_bytes > static_cast<std::size_t>(buffer_.data() + buffer_.size() - end_)) [[unlikely]] {
            make_room(size_bytes);
        }
        return end_;
    }
    [[gnu::always_inline]] EventPacket open_event(std::size_t fields, Place place, unsigned type, bool uses_names,
                                                  std::size_t text_bytes = 0) {
        return {reserve(fields, text_bytes), times_, place, type, uses_names};
    }
    void commit(char* end) noexcept { end_ = end; }

    // Users' text must be `printable` already.
    std::uint32_t add_track(Role role, const std::string& name, std::uint64_t index = 0, std::uint64_t device = 0);
    void add_site(std::uint64_t id, std::string_view name, std::string_view file, std::uint64_t line);
    void add_event(Place place, proto::event::Type type, Name name, Event kind, std::initializer_list<Field> fields,
                   std::string_view text = {});
    [[gnu::always_inline]] void add_end(Place place) {
        commit(open_event(0, place, proto::event::slice_end, false).close_short());
    }
    void add_addresses(Place place, std::uint64_t variable, std::span<const std::uint64_t> region);
    void add_count(Place place, std::uint64_t value);
    /// Between two slices that have been written.
    void add_arrow(Place from, Place to);

    void flush();
    void close() noexcept { file_.close(); }

private:
    void make_room(std::size_t size_bytes);
    template <class Fill>
    void add_packet(std::size_t text_bytes, Fill&& fill);
    void describe_extension();

    os::OutputFile file_;
    std::string path_;
    std::vector<char> buffer_;
    char* end_;
    NearbyNumbers times_;
    std::uint32_t last_track_ = engine_track;
    std::uint64_t last_arrow_ = 0;
};

}  // namespace rwflow::detail::trace
