// NCCL, as far as rwflow uses it. It is loaded when a communicator has a GPU, so building needs nothing of it.
#pragma once

#include <rwflow/mpi/detail/pushing.hpp>

#include "engine/base/log.hpp"
#include "mpi/messages/wire.hpp"

namespace rwflow::detail::net {

class Nccl {
public:
    /// Collective. Null on all ranks, unless each has NCCL and a GPU of its own.
    static std::unique_ptr<Nccl> connect(const Wire& wire, Engine& engine, Device gpu, const Log& log);

    Nccl(const Nccl&) = delete;
    Nccl& operator=(const Nccl&) = delete;
    ~Nccl();

    [[nodiscard]] static bool can_reduce(const Reducer& reducer) noexcept;
    /// Both only issue work. All ranks must call them in one order.
    /// @throws GpuError  if NCCL refuses.
    void all_reduce(Stream stream, std::span<std::byte> bytes, const Reducer& reducer) const;
    void broadcast(Stream stream, std::span<std::byte> bytes, int root) const;

    const Device gpu;

private:
    struct Library;
    Nccl(std::unique_ptr<Library> library, Device device) noexcept;

    std::unique_ptr<Library> library_;
    void* communicator_ = nullptr;
};

}  // namespace rwflow::detail::net
