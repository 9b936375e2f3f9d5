#include "engine/observe/trace_file.hpp"

#include <algorithm>
#include <array>

#include "engine/base/process.hpp"
#include "engine/base/text.hpp"

namespace rwflow::detail::trace {
namespace {

constexpr std::uint32_t process_track = 1;
// It stays in the cache until it is written.
constexpr std::size_t file_buffer_bytes = std::size_t{256} << 10;

// By number, from 1.
constexpr std::array<std::string_view, 39> field_names{"kind",
                                                       "id",
                                                       "since_push_ns",
                                                       "since_ready_ns",
                                                       "accesses",
                                                       "pusher",
                                                       "parent",
                                                       "device",
                                                       "resources",
                                                       "ends_later",
                                                       "since_held_ns",
                                                       "held_by",
                                                       "resource",
                                                       "variable",
                                                       "text",
                                                       "size_bytes",
                                                       "source",
                                                       "units",
                                                       "role",
                                                       "index",
                                                       "cpu_ns",
                                                       "queued_ns",
                                                       "stalled_ns",
                                                       "version",
                                                       "workers",
                                                       "schedule",
                                                       "granted_cpus",
                                                       "quota_millicpus",
                                                       "machine_cpus",
                                                       "process",
                                                       "wall_clock_ns",
                                                       "rank",
                                                       "max_pending_ops",
                                                       "lane",
                                                       "regions",
                                                       "addresses",
                                                       "state",
                                                       "blocking_threads",
                                                       "interpreter"};
static_assert(field_names.size() == field::interpreter);

// Of protobuf's descriptor.proto.
namespace descriptor {
enum : std::uint8_t { extension_set = 1, file = 1, name = 1, package = 2, message = 4, extension = 7, member = 2 };
enum : std::uint8_t { extendee = 2, number = 3, label = 4, type = 5, type_name = 6, options = 8 };
constexpr std::string_view packed = "\x10\x01";
enum : std::uint8_t { optional = 1, repeated = 3, uint64 = 4, string = 9, of_message = 11 };
}  // namespace descriptor

}  // namespace

template <class Fill>
void TraceFile::add_packet(std::size_t text_bytes, Fill&& fill) {
    Encoder out{reserve(0, text_bytes)};
    char* packet = out.open(proto::trace_packet);
    out.number(proto::packet::sequence_id, 1);
    fill(out);
    out.close(packet);
    commit(out.position());
}

TraceFile::TraceFile(const Destination& destination)
    : path_{destination.open(file_)}, buffer_(file_buffer_bytes), end_{buffer_.data()} {
    const std::string program = printable(os::program_name());
    add_packet(program.size(), [&](Encoder& out) {
        out.number(proto::packet::sequence_flags, proto::packet::state_cleared);
        char* track = out.open(proto::packet::track_descriptor);
        out.number(proto::track::uuid, process_track);
        char* process = out.open(proto::track::process);
        out.number(proto::track::process_id, static_cast<std::uint64_t>(os::process_id()));
        out.text(proto::track::process_name, program);
        out.close(process);
        out.close(track);
    });
    describe_extension();
    add_packet(0, [&](Encoder& out) {
        char* track = out.open(proto::packet::track_descriptor);
        out.number(proto::track::uuid, engine_track);
        out.number(proto::track::parent_uuid, process_track);
        out.text(proto::track::name, "engine");
        out.close(track);
    });
}

void TraceFile::describe_extension() {
    add_packet(64 * field_names.size(), [&](Encoder& out) {
        char* packet = out.open(proto::packet::extension_descriptor);
        char* set = out.open(descriptor::extension_set);
        char* file = out.open(descriptor::file);
        out.text(descriptor::name, schema_name);
        out.text(descriptor::package, "rwflow");

        char* message = out.open(descriptor::message);
        out.text(descriptor::name, "Event");
        for (unsigned number = 1; number <= field_names.size(); ++number) {
            const bool repeated = number == field::accesses || number == field::resources || number == field::regions ||
                                  number == field::addresses;
            char* member = out.open(descriptor::member);
            out.text(descriptor::name, field_names[number - 1]);
            out.number(descriptor::number, number);
            out.number(descriptor::label, repeated ? descriptor::repeated : descriptor::optional);
            out.number(descriptor::type, number == field::text ? descriptor::string : descriptor::uint64);
            if (repeated) {
                out.text(descriptor::options, descriptor::packed);
            }
            out.close(member);
        }
        out.close(message);

        char* extension = out.open(descriptor::extension);
        out.text(descriptor::name, "rwflow");
        out.text(descriptor::extendee, ".perfetto.protos.TrackEvent");
        out.number(descriptor::number, proto::event::rwflow);
        out.number(descriptor::label, descriptor::optional);
        out.number(descriptor::type, descriptor::of_message);
        out.text(descriptor::type_name, ".rwflow.Event");
        for (char* each : {extension, file, set, packet}) {
            out.close(each);
        }
    });
}

std::uint32_t TraceFile::add_track(Role role, const std::string& name, std::uint64_t index, std::uint64_t device) {
    const std::uint32_t uuid = ++last_track_;
    add_packet(name.size(), [&](Encoder& out) {
        char* track = out.open(proto::packet::track_descriptor);
        out.number(proto::track::uuid, uuid);
        out.number(proto::track::parent_uuid, process_track);
        out.text(proto::track::name, name);
        if (role >= Role::live_bytes) {
            char* counter = out.open(proto::track::counter);
            out.number(proto::track::counter_unit, proto::track::unit_bytes);
            out.close(counter);
        } else if (role != Role::pending) {  // Perfetto ties no arrow of `add_arrow` to a track that may be merged.
            out.number(proto::track::merging, proto::track::merges_with_none);
        }
        out.close(track);
    });
    add_event({engine_track, 0}, proto::event::instant, {"track"}, Event::track,
              {{field::id, uuid},
               {field::role, static_cast<std::uint64_t>(role)},
               {field::index, index},
               {field::device, device}},
              name);
    return uuid;
}

void TraceFile::add_site(std::uint64_t id, std::string_view name, std::string_view file, std::uint64_t line) {
    add_packet(name.size() + file.size(), [&](Encoder& out) {
        out.number(proto::packet::sequence_flags, proto::packet::needs_state);
        char* data = out.open(proto::packet::interned_data);
        char* entry = out.open(proto::interned::event_names);
        out.number(proto::interned::iid, id);
        out.text(proto::interned::text, name);
        out.close(entry);
        entry = out.open(proto::interned::source_locations);
        out.number(proto::interned::iid, id);
        out.text(proto::interned::text, file);
        out.number(proto::interned::line, line);
        out.close(entry);
        out.close(data);
    });
}

void TraceFile::add_event(Place place, proto::event::Type type, Name name, Event kind,
                          std::initializer_list<Field> fields, std::string_view text) {
    EventPacket packet = open_event(fields.size(), place, type, name.site != 0, name.text.size() + text.size());
    Encoder& out = packet.out;
    name.site != 0 ? out.number(proto::event::name_iid, name.site) : out.text(proto::event::name, name.text);
    char* extension = out.open(proto::event::rwflow);
    out.number(field::kind, static_cast<std::uint64_t>(kind));
    for (const auto [number, value] : fields) {
        if (number != 0 && (value != 0 || number == field::rank)) {
            out.number(number, value);
        }
    }
    if (!text.empty()) {
        out.text(field::text, text);
    }
    out.close(extension);
    commit(packet.close());
}

void TraceFile::add_addresses(Place place, std::uint64_t variable, std::span<const std::uint64_t> region) {
    EventPacket packet = open_event(region.size(), place, proto::event::instant, false);
    Encoder& out = packet.out;
    out.text(proto::event::name, "wrap");
    char* extension = out.open(proto::event::rwflow);
    out.number(field::kind, static_cast<std::uint64_t>(Event::variable));
    out.number(field::variable, variable);
    out.list(field::addresses, region);
    out.close(extension);
    commit(packet.close());
}

void TraceFile::add_count(Place place, std::uint64_t value) {
    EventPacket packet = open_event(1, place, proto::event::counter, false);
    packet.out.number(proto::event::counter_value, std::min<std::uint64_t>(value, INT64_MAX));
    commit(packet.close());
}

// Only the flow events of Chrome's older format can be tied to a slice afterwards.
void TraceFile::add_arrow(Place from, Place to) {
    ++last_arrow_;
    for (const char phase : {'s', 'f'}) {
        EventPacket packet = open_event(4, phase == 's' ? from : to, 0, false);
        char* legacy = packet.out.open(proto::event::legacy_event);
        packet.out.number(proto::legacy::phase, static_cast<std::uint64_t>(phase));
        packet.out.number(proto::legacy::unscoped_id, last_arrow_);
        packet.out.unless_zero(proto::legacy::bind_to_enclosing, phase == 'f' ? 1 : 0);
        packet.out.close(legacy);
        commit(packet.close());
    }
}

void TraceFile::flush() {
    file_.append({buffer_.data(), end_});
    end_ = buffer_.data();
}

void TraceFile::make_room(std::size_t size_bytes) {
    flush();
    buffer_.resize(std::max(size_bytes, file_buffer_bytes));
    end_ = buffer_.data();
}

}  // namespace rwflow::detail::trace
