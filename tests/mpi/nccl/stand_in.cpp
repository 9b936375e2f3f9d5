// Stands in for libnccl.so.2 on the stand-in for CUDA. Like NCCL, it matches collectives by their order alone.
#include <cuda_runtime_api.h>
#include <mpi.h>

#include <array>
#include <vector>

namespace {

struct UniqueId {
    std::array<char, 128> bytes;
};

constexpr int invalid_argument = 4;
MPI_Comm communicator;

template <class Collective>
int on_host(const void* from, void* to, std::size_t size_bytes, cudaStream_t stream, Collective collective) {
    std::vector<char> copy(size_bytes);
    cudaMemcpyAsync(copy.data(), from, size_bytes, cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    collective(copy.data());
    return cudaMemcpyAsync(to, copy.data(), size_bytes, cudaMemcpyHostToDevice, stream);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NCCL's names.
extern "C" {

const char* ncclGetErrorString(int /*status*/) { return "invalid argument"; }

int ncclGetUniqueId(UniqueId* id) {
    id->bytes.fill('i');
    return 0;
}

int ncclCommInitRank(void** made, int /*ranks*/, UniqueId id, int /*rank*/) {
    MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
    *made = &communicator;
    return id.bytes.back() == 'i' ? 0 : invalid_argument;
}

int ncclCommAbort(void* /*made*/) { return MPI_Comm_free(&communicator); }

int ncclAllReduce(const void* from, void* to, std::size_t count, int type, int how, void* /*made*/,
                  cudaStream_t stream) {
    constexpr int uint64 = 5;
    const std::array<MPI_Op, 4> operations{MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN};
    return type != uint64 ? invalid_argument : on_host(from, to, 8 * count, stream, [&](void* data) {
        MPI_Allreduce(MPI_IN_PLACE, data, static_cast<int>(count), MPI_UINT64_T, operations.at(how), communicator);
    });
}

int ncclBroadcast(const void* from, void* to, std::size_t count, int type, int root, void* /*made*/,
                  cudaStream_t stream) {
    constexpr int uint8 = 1;
    return type != uint8 ? invalid_argument : on_host(from, to, count, stream, [&](void* data) {
        MPI_Bcast(data, static_cast<int>(count), MPI_BYTE, root, communicator);
    });
}
}
// NOLINTEND(readability-identifier-naming)
