// Collectives through NCCL.
//
// Note [Issuing to NCCL]
// NCCL matches collectives by their order alone, and a rank that leaves one out hangs the others. So each one's
// operation overwrites a variable, which gives all ranks the order of the pushes. And it comes after a vote: an
// all-reduce of nothing, which takes on the buffer's poison. All ranks then issue it, or all skip it.
#include "mpi/ranks/rank.hpp"

namespace rwflow::detail::net {
namespace {

/// Lives until the vote's operations and the collective's have ended.
struct Promise {
    Promise() = default;
    Promise(const Promise&) = delete;
    Promise& operator=(const Promise&) = delete;
    ~Promise() {
        if (given && !kept) {
            die("this rank cannot issue a collective to NCCL, in which the others would wait for ever: see its GPU",
                __FILE__, __LINE__);
        }
    }

    bool given = false;
    bool kept = false;
};

}  // namespace

void Rank::push_to_nccl(const std::string& name, const BufferArgument& buffer, Address address,
                        std::function<void(Stream, std::span<std::byte>)> issue) {
    ++traffic.nccl_collectives;
    const PushOptions on_gpu{.name = name, .priority = transfer_priority, .device = nccl_->gpu};
    const Caller caller{buffer.location};
    const Buffer<std::byte> vote = storage.buffer<std::byte>(0, "vote");
    if (buffer.mode != AccessMode::overwrite) {
        ViewAccess<const std::byte> input{buffer};
        input.mode = AccessMode::read;
        storage.push(
            on_gpu, [](View<const std::byte>, View<std::byte>) {}, input, overwrite(vote, caller));
    }
    push_all_reduce(name, write(vote, caller), address, reducer<unsigned char>(0));

    const auto promise = std::make_shared<Promise>();
    const Var agreed = engine.var();
    storage.push(
        {.name = name, .priority = transfer_priority}, [promise](View<const std::byte>) { promise->given = true; },
        read(vote, caller), overwrite(agreed));
    const auto body = [promise, issue = std::move(issue)](Context& context, View<std::byte> bytes) {
        issue(context.stream(), bytes);
        promise->kept = true;
    };
    storage.push(on_gpu, body, ViewAccess<std::byte>{buffer}, read(agreed), overwrite(nccl_order_));
}

}  // namespace rwflow::detail::net
