// Takes a trace file apart into its events. docs/reference/tracing.md describes the format.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "ops/io/input_stream.hpp"
#include "tools/commands/report/trace.hpp"
#include "tools/commands/report/wire.hpp"

namespace rwflow::report {

namespace field = detail::trace::field;
namespace proto = detail::trace::proto;

inline constexpr std::uint64_t max_time_ns = std::uint64_t{1} << 53;

/// The packets of a file, one at a time.
class Packets {
public:
    explicit Packets(const std::string& path) : input_{path, max_trace_bytes} { refill(); }

    /// False at the end of the file, or of its last whole packet.
    bool next(std::string_view& packet) {
        do {
            std::string_view rest = waiting_;
            std::uint64_t tag = 0;
            std::uint64_t size = 0;
            const bool framed = take_varint(rest, tag) && take_varint(rest, size);
            if (framed ? tag != (proto::trace_packet << 3U | 2U) || size > max_packet_bytes : waiting_.size() > 20) {
                throw Damaged{};
            }
            if (framed && size <= rest.size()) {
                packet = rest.substr(0, size);
                waiting_ = rest.substr(size);
                return true;
            }
        } while (refill());
        return false;
    }

    [[nodiscard]] std::string_view waiting() const noexcept { return waiting_; }
    [[nodiscard]] std::uint64_t offset() const noexcept { return read_bytes_ - waiting_.size(); }
    [[nodiscard]] std::uint64_t plain_size() const { return input_.gzipped() ? 0 : input_.most_bytes().value_or(0); }

private:
    static constexpr std::size_t chunk_bytes = std::size_t{256} << 10;
    static constexpr std::size_t max_packet_bytes = std::size_t{64} << 20;

    bool refill() {
        const std::size_t kept = waiting_.size();
        buffer_.erase(0, buffer_.size() - kept);
        buffer_.resize(kept + chunk_bytes);
        const std::size_t size = input_.read({buffer_.data() + kept, chunk_bytes});
        buffer_.resize(kept + size);
        read_bytes_ += size;
        waiting_ = buffer_;
        return size > 0;
    }

    detail::InputStream input_;
    std::string buffer_;
    std::string_view waiting_;  // The end of `buffer_`.
    std::uint64_t read_bytes_ = 0;
};

/// A track event, with the fields of our extension.
struct Record {
    std::uint64_t time_ns = 0;
    std::uint64_t type = 0;
    std::uint64_t track = 0;
    std::uint64_t name = 0;
    std::uint64_t counter = 0;
    bool ours = false;
    bool ranked = false;
    std::array<std::uint64_t, 40> values{};
    std::string_view text;
    std::string_view accesses;
    std::string_view resources;
    std::string_view regions;
    std::string_view addresses;

    std::uint64_t operator[](std::size_t number) const { return values[number]; }
    [[nodiscard]] bool is(Event kind) const { return ours && values[field::kind] == static_cast<std::uint64_t>(kind); }
    [[nodiscard]] double time() const { return static_cast<double>(time_ns); }
    /// The time that lies the field's nanoseconds back.
    [[nodiscard]] double before(std::size_t number) const {
        return static_cast<double>(time_ns - std::min(values[number], time_ns));
    }
    [[nodiscard]] int cpus(std::size_t number) const {
        constexpr std::uint64_t max_cpus = 1 << 16;
        return static_cast<int>(std::clamp<std::uint64_t>(values[number], 1, max_cpus));
    }

    void read_extension(std::string_view message) {
        ours = true;
        for (Fields fields{message}; fields.next();) {
            const std::uint64_t number = fields.number();
            ranked |= number == field::rank;
            if (number == field::text) {
                text = fields.bytes();
            } else if (number == field::accesses) {
                accesses = fields.bytes();
            } else if (number == field::resources) {
                resources = fields.bytes();
            } else if (number == field::regions) {
                regions = fields.bytes();
            } else if (number == field::addresses) {
                addresses = fields.bytes();
            } else if (number < values.size()) {
                values[number] = fields.value();
            }
        }
    }

    void read_event(std::string_view message) {
        for (Fields fields{message}; fields.next();) {
            switch (fields.number()) {
                case proto::event::type:
                    type = fields.value();
                    break;
                case proto::event::track_uuid:
                    track = fields.value();
                    break;
                case proto::event::name_iid:
                    name = fields.value();
                    break;
                case proto::event::counter_value:
                    counter = fields.value();
                    break;
                case proto::event::rwflow:
                    read_extension(fields.bytes());
                    break;
                default:
                    break;
            }
        }
    }

    /// Calls `intern` with the packet's interned data, if it has any.
    template <class Intern>
    void read_packet(std::string_view packet, Intern intern) {
        for (Fields fields{packet}; fields.next();) {
            if (fields.number() == proto::packet::timestamp) {
                time_ns = fields.value();
            } else if (fields.number() == proto::packet::track_event) {
                read_event(fields.bytes());
            } else if (fields.number() == proto::packet::interned_data) {
                intern(fields.bytes());
            }
        }
        if (time_ns > max_time_ns) {
            throw Damaged{};
        }
    }
};

/// Reads up to the header, or returns false.
template <class Intern>
bool find_header(Packets& packets, Record& header, Intern intern) {
    constexpr std::size_t header_within_bytes = std::size_t{64} << 10;
    try {
        for (std::string_view packet; packets.offset() < header_within_bytes && packets.next(packet);) {
            header = {};
            header.read_packet(packet, intern);
            if (header.is(Event::header)) {
                return true;
            }
        }
    } catch (const Damaged&) {
        return false;
    }
    return false;
}

}  // namespace rwflow::report
