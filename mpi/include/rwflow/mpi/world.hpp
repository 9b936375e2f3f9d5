// The ranks of a program, and this one's share of its machine. This header needs no MPI header.
//
//     rwflow::mpi::World world;
//     rwflow::Engine engine = world.engine();
#pragma once

#include <memory>
#include <rwflow/engine.hpp>
#include <vector>

namespace rwflow::detail::net {
class Rank;
struct WorldState;
}  // namespace rwflow::detail::net

namespace rwflow::mpi {

/// All ranks make and destroy it together, on a thread that may call MPI. MPI runs until its communicators are gone
/// too.
///
/// If the launcher has bound the rank unasked, or outside its own CPUs, the threads of the process move to `cpus()`.
/// Both constructors throw `std::runtime_error` under the launcher of another MPI, where each rank would be alone,
/// and `std::logic_error` on a thread that MPI's level of threads excludes.
class RWFLOW_API World {
public:
    /// `MPI_COMM_WORLD`. If nobody has initialised MPI, this does, and then finalises it too, unless an exception
    /// destroys it: the exit of this rank then ends the job.
    /// @throws std::logic_error  if MPI has been finalised.
    World();
    /// The ranks of a communicator of yours, given as `MPI_Comm_c2f(communicator)`. It works on a duplicate.
    /// @throws std::logic_error       if MPI is not running.
    /// @throws std::invalid_argument  for `MPI_COMM_NULL` or an intercommunicator.
    explicit World(int fortran_handle);
    World(const World&) = delete;
    World& operator=(const World&) = delete;
    ~World();

    /// From 0 to `size() - 1`.
    [[nodiscard]] int rank() const noexcept;
    [[nodiscard]] int size() const noexcept;

    /// This rank's share of the CPUs of its machine, as OS indexes. Never empty.
    [[nodiscard]] std::vector<int> cpus() const;
    /// Its share of the GPUs that it sees, as CUDA's indexes. Empty only if it sees none. Starts CUDA's driver.
    [[nodiscard]] std::vector<int> gpus() const;
    /// An engine that is granted `cpus()`.
    [[nodiscard]] Engine engine(Options options = {}) const;

private:
    friend class detail::net::Rank;
    std::shared_ptr<detail::net::WorldState> state_;
};

}  // namespace rwflow::mpi
