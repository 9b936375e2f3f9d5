// `rwflow run` and `rwflow train` under an MPI launcher.
//
// The rwflow program does not link MPI, which would slow every start. Under a launcher it replaces itself with
// rwflow-mpi: the same objects, with joined.cpp in place of handover.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "tools/cli/fwd.hpp"

namespace rwflow {
class Device;
class Engine;
class ResourceList;
class Storage;
struct Options;
template <class T>
class Buffer;
namespace workloads {
class Cholesky;
struct Execution;
struct Plan;
}  // namespace workloads
}  // namespace rwflow

namespace rwflow::ranks {

/// The ranks, while they have a communicator. All make the same calls.
class Team {
public:
    virtual ~Team() = default;
    /// Pushes an all-reduce.
    virtual void add_up(const Buffer<float>& values) = 0;
    /// Waits, and gives the value of each rank.
    virtual std::vector<std::uint64_t> gather(std::uint64_t value) = 0;
};

class Ranks {
public:
    /// Null unless a launcher has started one of the two commands.
    static inline Ranks* current = nullptr;

    virtual ~Ranks() = default;

    [[nodiscard]] virtual int rank() const noexcept = 0;
    [[nodiscard]] virtual int size() const noexcept = 0;
    /// On this rank's share of the CPUs.
    [[nodiscard]] virtual Engine engine(const Options& options) const = 0;
    /// `cuda` becomes the first of this rank's GPUs.
    [[nodiscard]] virtual std::string own_device(const std::string& name) const = 0;

    /// What `work` throws on one rank fails it on all.
    virtual void as_team(Engine& engine, Storage& storage, Device device, const std::function<void(Team&)>& work) = 0;
    /// Only rank 0 needs the matrix in `cholesky`, and gets the factor there. The workers are those of all ranks.
    virtual workloads::Execution factor(Engine& engine, workloads::Cholesky& cholesky, const workloads::Plan& plan,
                                        const ResourceList& resources) = 0;

    /// Whether this rank prints the result, which may be a failure.
    virtual bool speaks(cli::Result& result) = 0;
};

/// For the start of `main`. Sets `Ranks::current`.
/// @throws std::runtime_error  under a launcher of several ranks, if rwflow-mpi is missing.
std::unique_ptr<Ranks> join(char** argv);

/// For what does not run on several ranks.
inline void require_one_rank(const std::string& what) {
    if (Ranks::current != nullptr && Ranks::current->size() > 1) {
        throw std::invalid_argument{what + " does not run on several ranks. Start it without mpirun, or on one rank."};
    }
}

}  // namespace rwflow::ranks
