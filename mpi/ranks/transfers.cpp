// A message from one rank to another, as an operation on each.
#include "mpi/ranks/rank.hpp"

namespace rwflow::detail::net {
namespace {

void check_tag(int tag, const char* action) {
    if (tag < 0) {
        throw std::invalid_argument{std::string{"cannot "} + action + ": the tag is " + std::to_string(tag) +
                                    ". Give one from 0 up."};
    }
}

// `rwflow report` pairs the operations of two ranks by these names.
std::string name_message(const char* start, Key key, const BufferArgument& buffer) {
    const std::string tag =
        key.channel == Key::versions ? 'v' + std::to_string(key.index) : std::to_string(key.channel);
    return name_transfer(start + std::to_string(key.peer) + " tag " + tag, buffer);
}

}  // namespace

void Rank::send(const BufferArgument& buffer, int to, int tag) {
    begin_call();
    check_buffer(buffer, "send");
    check_rank(to, "send to");
    check_tag(tag, "send");
    push_send(buffer, {ledger_.next_key(true, to, tag, buffer.location)}, new_watch(false));
}

void Rank::receive(const BufferArgument& buffer, int from, int tag) {
    begin_call();
    check_buffer(buffer, "receive");
    check_rank(from, "receive from");
    check_tag(tag, "receive");
    push_receive(buffer, {ledger_.next_key(false, from, tag, buffer.location)}, new_watch(false));
}

void Rank::push_send(const BufferArgument& buffer, Address address, WatchPtr watch) {
    ++traffic.sends;
    traffic.sent_bytes += buffer.slice.size_bytes;
    watch->excuse = [address](Exchange& exchange, const Fault& fault) { exchange.offer_failure(address, fault); };
    const Access flag = flag_of(*watch);
    auto body = [address, watch = std::move(watch)](Completion completion, View<const std::byte> bytes) {
        watch->rank.post([address, bytes, done = watch->start(std::move(completion))](Exchange& exchange) {
            exchange.offer(address, bytes, done);
        });
    };
    storage.push_async({.name = name_message("send to ", address.key, buffer), .priority = transfer_priority},
                       std::move(body), ViewAccess<const std::byte>{buffer}, flag);
}

// A large one starts only once its message is ready, so that it takes its block no sooner.
void Rank::push_receive(const BufferArgument& buffer, Address address, WatchPtr watch) {
    ++traffic.receives;
    traffic.received_bytes += buffer.slice.size_bytes;
    watch->excuse = [address](Exchange& exchange, const Fault&) { exchange.decline(address.key); };
    const Var flag = watch->flag;
    if (buffer.slice.size_bytes > tuning::inline_bytes) {
        const auto await = [this, address](Completion completion) {
            post([address, done = hand_over(std::move(completion))](Exchange& exchange) {
                exchange.await(address, done);
            });
        };
        engine.push_async(await, {overwrite(flag)},
                          {.name = name_message("await from ", address.key, buffer), .priority = transfer_priority},
                          Caller{buffer.location});
    }
    auto body = [address, watch = std::move(watch)](Completion completion, View<std::byte> bytes) {
        watch->rank.post([address, bytes, done = watch->start(std::move(completion))](Exchange& exchange) {
            exchange.accept(address, bytes, done);
        });
    };
    storage.push_async({.name = name_message("receive from ", address.key, buffer), .priority = transfer_priority},
                       std::move(body), ViewAccess<std::byte>{buffer}, overwrite(flag));
}

}  // namespace rwflow::detail::net
