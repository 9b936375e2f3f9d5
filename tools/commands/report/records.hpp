// Takes a trace file apart into its events. docs/reference/tracing.md describes the format.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#define PROTOZERO_USE_VIEW std::string_view
#include <protozero/pbf_reader.hpp>

#include "ops/io/input_stream.hpp"
#include "tools/commands/report/trace.hpp"

namespace rwflow::report {

namespace field = detail::trace::field;
namespace proto = detail::trace::proto;

inline constexpr std::uint64_t max_time_ns = std::uint64_t{1} << 53;

/// Values that no trace has. A `protozero::exception` of any other type is damage too.
struct Damaged : protozero::exception {};

/// What `pbf_reader::tag_and_type` gives for a field that holds a number, and for one that holds bytes or a message.
constexpr std::uint32_t number_field(unsigned number) {
    return protozero::tag_and_type(number, protozero::pbf_wire_type::varint);
}
constexpr std::uint32_t bytes_field(unsigned number) {
    return protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited);
}

/// Takes a number off the front of a packed list.
inline std::uint64_t take_varint(std::string_view& list) {
    const char* next = list.data();
    const std::uint64_t value = protozero::decode_varint(&next, list.data() + list.size());
    list.remove_prefix(next - list.data());
    return value;
}

/// The packets of a file, one at a time.
class Packets {
public:
    explicit Packets(const std::string& path) : input_{path, max_trace_bytes} { refill(); }

    /// False at the end of the file, or of its last whole packet.
    bool next(std::string_view& packet) {
        do {
            try {
                std::string_view rest = waiting_;
                const std::uint64_t tag = take_varint(rest);
                const std::uint64_t size = take_varint(rest);
                if (tag != bytes_field(proto::trace_packet) || size > max_packet_bytes) {
                    throw Damaged{};
                }
                if (size <= rest.size()) {
                    packet = rest.substr(0, size);
                    waiting_ = rest.substr(size);
                    return true;
                }
            } catch (const protozero::end_of_buffer_exception&) {
                continue;  // The chunk ends before the packet's size does.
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

    void read_extension(protozero::pbf_reader fields) {
        ours = true;
        while (fields.next()) {
            const std::uint32_t number = fields.tag();
            if (number < values.size() && fields.has_wire_type(protozero::pbf_wire_type::varint)) {
                ranked |= number == field::rank;
                values[number] = fields.get_uint64();
                continue;
            }
            switch (fields.tag_and_type()) {
                case bytes_field(field::text):
                    text = fields.get_view();
                    break;
                case bytes_field(field::accesses):
                    accesses = fields.get_view();
                    break;
                case bytes_field(field::resources):
                    resources = fields.get_view();
                    break;
                case bytes_field(field::regions):
                    regions = fields.get_view();
                    break;
                case bytes_field(field::addresses):
                    addresses = fields.get_view();
                    break;
                default:
                    fields.skip();
            }
        }
    }

    void read_event(protozero::pbf_reader fields) {
        while (fields.next()) {
            switch (fields.tag_and_type()) {
                case number_field(proto::event::type):
                    type = fields.get_uint64();
                    break;
                case number_field(proto::event::track_uuid):
                    track = fields.get_uint64();
                    break;
                case number_field(proto::event::name_iid):
                    name = fields.get_uint64();
                    break;
                case number_field(proto::event::counter_value):
                    counter = fields.get_uint64();
                    break;
                case bytes_field(proto::event::rwflow):
                    read_extension(fields.get_message());
                    break;
                default:
                    fields.skip();
            }
        }
    }

    /// Calls `intern` with the packet's interned data, if it has any.
    template <class Intern>
    void read_packet(std::string_view packet, Intern intern) {
        for (protozero::pbf_reader fields{packet}; fields.next();) {
            switch (fields.tag_and_type()) {
                case number_field(proto::packet::timestamp):
                    time_ns = fields.get_uint64();
                    break;
                case bytes_field(proto::packet::track_event):
                    read_event(fields.get_message());
                    break;
                case bytes_field(proto::packet::interned_data):
                    intern(fields.get_view());
                    break;
                default:
                    fields.skip();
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
    } catch (const protozero::exception&) {
        return false;
    }
    return false;
}

}  // namespace rwflow::report
