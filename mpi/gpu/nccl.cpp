#include "mpi/gpu/nccl.hpp"

#include <dlfcn.h>

#include <array>

#include "engine/base/text.hpp"

namespace rwflow::detail::net {

// The numbers and signatures in this file are the ABI of libnccl.so.2.
// In a unity build, g++ 14 crashes on `Nccl::Library` if this type is in the unnamed namespace.
struct UniqueId {
    std::array<int, 32> words;
};

namespace {

constexpr int nccl_byte = 1;

/// -1 if NCCL has no such type.
int nccl_type(const Reducer& reducer) noexcept {
    const std::size_t bytes = reducer.element_bytes;
    if (reducer.number == Reducer::Number::real) {
        return bytes == 4 ? 7 : bytes == 8 ? 8 : -1;
    }
    const int is_unsigned = reducer.number == Reducer::Number::unsigned_integer ? 1 : 0;
    return bytes == 1 ? is_unsigned : bytes == 4 ? 2 + is_unsigned : bytes == 8 ? 4 + is_unsigned : -1;
}

bool on_all(const Wire& wire, bool holds) {
    return std::ranges::count(wire.gather({holds ? 1 : 0}), std::vector{0}) == 0;
}

// NCCL refuses two ranks on one GPU.
bool has_own_gpu(const Wire& wire, Device gpu) {
    std::vector<int> address;
    for (const GpuInfo& each : gpu.is_gpu() ? find_gpus().gpus : std::vector<GpuInfo>{}) {
        if (each.index == gpu.gpu_index()) {
            address.assign(each.pci_address.begin(), each.pci_address.end());
        }
    }
    int place = 0;
    return std::ranges::count(wire.gather_on_machine(address, place), address) == 1 && gpu.is_gpu();
}

}  // namespace

struct Nccl::Library {
    template <class Function>
    Function* find(const char* name) {
        void* const symbol = handle != nullptr ? dlsym(handle, name) : nullptr;
        complete &= symbol != nullptr;
        return reinterpret_cast<Function*>(symbol);
    }
    void check(int status, const char* call) const {
        if (status != 0) {
            throw GpuError{std::string{call} + " failed: " + error_text(status)};
        }
    }

    using Collective = int(const void* from, void* to, std::size_t count, int type, int how_or_root, void*, Stream);

    void* handle = dlopen("libnccl.so.2", RTLD_NOW);  // It has threads of its own, so it is never unloaded.
    bool complete = true;
    const char* (*error_text)(int) = find<const char*(int)>("ncclGetErrorString");
    int (*new_id)(UniqueId*) = find<int(UniqueId*)>("ncclGetUniqueId");
    int (*join)(void**, int, UniqueId, int) = find<int(void**, int, UniqueId, int)>("ncclCommInitRank");
    int (*abort)(void*) = find<int(void*)>("ncclCommAbort");
    Collective* all_reduce = find<Collective>("ncclAllReduce");
    Collective* broadcast = find<Collective>("ncclBroadcast");
};

Nccl::Nccl(std::unique_ptr<Library> library, Device device) noexcept : gpu{device}, library_{std::move(library)} {}

// Its work has all ended. Unlike ncclCommDestroy, this waits for no other rank.
Nccl::~Nccl() {
    if (communicator_ != nullptr) {
        library_->abort(communicator_);
    }
}

std::unique_ptr<Nccl> Nccl::connect(const Wire& wire, Engine& engine, Device gpu, const Log& log) {
    if (!on_all(wire, gpu.is_gpu())) {
        return nullptr;
    }
    const auto do_without = [&](LogLevel level, const std::string& reason) {
        log.write(level, "collectives on GPUs go through pinned memory: " + reason);
        return nullptr;
    };
    if (!on_all(wire, has_own_gpu(wire, gpu))) {
        return do_without(LogLevel::info, "ranks share a GPU");
    }
    std::unique_ptr<Nccl> nccl{new Nccl{std::make_unique<Library>(), gpu}};
    const Library& library = *nccl->library_;
    UniqueId id{};
    if (!on_all(wire, library.complete && (wire.rank() != 0 || library.new_id(&id) == 0))) {
        return do_without(LogLevel::info, "a rank cannot load libnccl.so.2");
    }
    std::ranges::copy(wire.gather({id.words.begin(), wire.rank() == 0 ? id.words.end() : id.words.begin()})[0],
                      id.words.begin());

    // NCCL takes the thread's current GPU, which in this body is ours.
    const Var joined = engine.var();
    const auto join = [&] {
        library.check(library.join(&nccl->communicator_, wire.size(), id, wire.rank()), "ncclCommInitRank");
    };
    engine.push(join, {overwrite(joined)}, {.name = "start NCCL", .device = gpu});
    std::string problem;
    try {
        engine.wait(joined);
    } catch (const OpError& error) {
        problem = describe(error.cause());
    }
    if (!on_all(wire, problem.empty())) {
        return do_without(LogLevel::warning, problem.empty() ? "NCCL has failed on another rank" : problem);
    }
    return nccl;
}

bool Nccl::can_reduce(const Reducer& reducer) noexcept { return nccl_type(reducer) >= 0; }

void Nccl::all_reduce(Stream stream, std::span<std::byte> bytes, const Reducer& reducer) const {
    constexpr std::array sum_product_min_max{0, 1, 3, 2};
    library_->check(
        library_->all_reduce(bytes.data(), bytes.data(), bytes.size() / reducer.element_bytes, nccl_type(reducer),
                             sum_product_min_max.at(reducer.how), communicator_, stream),
        "ncclAllReduce");
}

void Nccl::broadcast(Stream stream, std::span<std::byte> bytes, int root) const {
    library_->check(
        library_->broadcast(bytes.data(), bytes.data(), bytes.size(), nccl_byte, root, communicator_, stream),
        "ncclBroadcast");
}

}  // namespace rwflow::detail::net
