#include "mpi/messages/records.hpp"

#include <algorithm>

namespace rwflow::detail::net {

RecordStreams::RecordStreams(Wire& wire, Reader reader) : wire_{wire}, reader_{std::move(reader)}, peers_(wire.size()) {
    listen();
}

void RecordStreams::listen() {
    wire_.receive(Wire::anyone, Wire::Tag::records, packet_, [this](int from, std::size_t size_bytes) {
        read(from, as_text(std::span{packet_}.first(size_bytes)));
        listen();
    });
}

void RecordStreams::read(int from, std::string_view packet) {
    std::string& in = peers_[from].in;
    in += packet;
    std::string_view unread = in;
    while (unread.size() >= sizeof(Record)) {
        std::string_view rest = unread;
        auto record = take<Record>(rest);
        if (rest.size() < record.body_bytes) {
            break;
        }
        record.key.peer = from;
        if (record.type < Record::Type::probe) {
            ++peers_[from].received;
            ++counted_;
        }
        reader_(record, take_bytes(rest, record.body_bytes));
        unread = rest;
    }
    in.erase(0, in.size() - unread.size());
}

void RecordStreams::write(Record record, std::string_view body) {
    Peer& peer = peers_[record.key.peer];
    if (peer.closed) {
        return;
    }
    peer.closed = record.type == Record::Type::last;
    if (record.type < Record::Type::probe) {
        ++peer.sent;
        ++counted_;
    }
    if (peer.out.empty()) {
        unsent_.push_back(record.key.peer);
    }
    record.body_bytes = body.size();
    put(peer.out, record);
    peer.out += body;
}

void RecordStreams::flush() {
    std::erase_if(unsent_, [this](int to) {
        Peer& peer = peers_[to];
        while (peer.sent_bytes < peer.out.size() && peer.packets < tuning::packets_in_flight) {
            auto packet = std::make_shared<std::string>(peer.out, peer.sent_bytes, tuning::packet_bytes);
            peer.sent_bytes += packet->size();
            peer.due_bytes -= std::min(peer.due_bytes, packet->size());
            ++peer.packets;
            wire_.send(to, Wire::Tag::records, std::as_bytes(std::span{*packet}),
                       [packet, &peer](int, std::size_t) { --peer.packets; });
        }
        if (peer.sent_bytes > peer.out.size() / 2) {
            peer.out.erase(0, std::exchange(peer.sent_bytes, 0));
        }
        return peer.out.empty();
    });
}

bool RecordStreams::has_due() const noexcept {
    return std::ranges::any_of(unsent_, [this](int to) { return peers_[to].due_bytes > 0; });
}

}  // namespace rwflow::detail::net
