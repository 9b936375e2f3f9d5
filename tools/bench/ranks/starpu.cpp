// The Cholesky of `mpirun rwflow run` on StarPU-MPI: the same kernels, owners, order and priorities.
//
//     mpirun -n 2 bench-ranks-starpu SIZE
//
// The environment chooses StarPU's scheduler and its way of polling: see ../ranks.py.
#include <starpu_mpi.h>

#include <chrono>
#include <iomanip>
#include <iostream>
#include <optional>
#include <system_error>

#include "tools/commands/ranks/grid.hpp"
#include "tools/commands/run/analysis.hpp"
#include "tools/commands/run/cholesky.hpp"
#include "tools/commands/run/plan.hpp"

namespace rwflow::bench {
namespace {

using workloads::Cholesky;
using workloads::Index;

constexpr int tile_size = 256;

void check(int status, const char* call) {
    if (status != 0) {
        throw std::system_error{-status, std::generic_category(), call};
    }
}

// The target comes first. A kernel with fewer inputs ignores the others.
template <int Tiles>
void perform(void** tiles, void* argument) {
    const auto tile = [&](int index) {
        return reinterpret_cast<double*>(STARPU_VECTOR_GET_PTR(tiles[std::min(index, Tiles - 1)]));
    };
    Cholesky::Call call{};
    starpu_codelet_unpack_args(argument, &call);
    Cholesky::perform(call, tile(1), tile(2), tile(0));
}

starpu_codelet make_codelet(int tiles, starpu_cpu_func_t body) {
    starpu_codelet codelet;
    starpu_codelet_init(&codelet);
    codelet.where = STARPU_CPU;
    codelet.cpu_funcs[0] = body;
    codelet.nbuffers = tiles;
    std::fill_n(codelet.modes, tiles, STARPU_R);
    codelet.modes[0] = STARPU_RW;
    return codelet;
}

std::vector<starpu_data_handle_t> register_tiles(const Cholesky& cholesky, int rank, int ranks) {
    const ranks::Grid grid{ranks};
    std::vector<starpu_data_handle_t> handles;
    for (int row = 0; row < cholesky.tiles_per_side(); ++row) {
        for (int column = 0; column <= row; ++column) {
            const auto tile = static_cast<Index>(handles.size());
            const bool own = grid.owner(row, column) == rank;
            const std::span<double> elements = cholesky.elements_of(tile);
            starpu_vector_data_register(&handles.emplace_back(), own ? STARPU_MAIN_RAM : -1,
                                        own ? reinterpret_cast<std::uintptr_t>(elements.data()) : 0, elements.size(),
                                        sizeof(double));
            starpu_mpi_data_register(handles.back(), tile, grid.owner(row, column));
        }
    }
    return handles;
}

/// Where StarPU's MPI thread runs the tasks, it does so only while a request is pending. This is one.
class PendingRequest {
public:
    explicit PendingRequest(starpu_mpi_tag_t tag) : tag_{tag} {
        for (std::size_t index = 0; index < handles_.size(); ++index) {
            starpu_variable_data_register(&handles_[index], STARPU_MAIN_RAM,
                                          reinterpret_cast<std::uintptr_t>(&values_[index]), sizeof(int));
        }
        starpu_mpi_irecv_detached(handles_[0], starpu_mpi_world_rank(), tag_, MPI_COMM_WORLD, nullptr, nullptr);
    }
    PendingRequest(const PendingRequest&) = delete;
    PendingRequest& operator=(const PendingRequest&) = delete;
    ~PendingRequest() {
        starpu_mpi_isend_detached(handles_[1], starpu_mpi_world_rank(), tag_, MPI_COMM_WORLD, nullptr, nullptr);
        std::ranges::for_each(handles_, starpu_data_unregister);
    }

private:
    starpu_mpi_tag_t tag_;
    std::array<int, 2> values_{};
    std::array<starpu_data_handle_t, 2> handles_{};
};

double factor_seconds(const Cholesky& cholesky, const std::vector<starpu_data_handle_t>& tiles) {
    const workloads::Plan plan = make_plan(cholesky.workflow());
    const std::vector<Index> ranking = workloads::analyse(plan.predecessors, plan.seconds).ranking;
    std::vector<int> readers_to_come(tiles.size());
    for (Index task = 0; task < cholesky.task_count(); ++task) {
        ++readers_to_come[cholesky.call(task).left];
        ++readers_to_come[cholesky.call(task).right];
    }
    std::array codelets{make_codelet(1, perform<1>), make_codelet(2, perform<2>), make_codelet(3, perform<3>)};

    starpu_mpi_barrier(MPI_COMM_WORLD);
    std::optional<PendingRequest> keep_polling;
    if (std::getenv("STARPU_MPI_DRIVER_CALL_FREQUENCY") != nullptr) {
        keep_polling.emplace(tiles.size());
    }
    const auto start = std::chrono::steady_clock::now();
    auto priority = static_cast<int>(ranking.size());
    for (const Index op : ranking) {
        Cholesky::Call call = cholesky.call(plan.ops[op].task);
        const auto insert = [&](starpu_codelet& codelet, auto... inputs) {
            check(starpu_mpi_task_insert(MPI_COMM_WORLD, &codelet, STARPU_PRIORITY, priority--, STARPU_VALUE, &call,
                                         sizeof call, STARPU_RW, tiles[call.target], inputs..., 0),
                  "starpu_mpi_task_insert");
        };
        if (call.kernel == Cholesky::Kernel::potrf) {
            insert(codelets[0]);
        } else if (call.kernel == Cholesky::Kernel::gemm) {
            insert(codelets[2], STARPU_R, tiles[call.left], STARPU_R, tiles[call.right]);
        } else {
            insert(codelets[1], STARPU_R, tiles[call.right]);
        }
        for (const Index tile : {call.left, call.right}) {
            if (--readers_to_come[tile] == 0) {
                starpu_mpi_cache_flush(MPI_COMM_WORLD, tiles[tile]);
            }
        }
    }
    starpu_task_wait_for_all();
    keep_polling.reset();
    starpu_mpi_wait_for_all(MPI_COMM_WORLD);
    starpu_mpi_barrier(MPI_COMM_WORLD);
    return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
}

void run(int argc, char** argv) {
    workloads::set_openblas_threads(1);
    workloads::stop_openblas_threads();
    Cholesky cholesky{argc == 2 ? std::stoi(argv[1]) : throw std::invalid_argument{"give the size"}, tile_size};
    starpu_conf settings{};
    check(starpu_conf_init(&settings), "starpu_conf_init");
    settings.ncpus = 1;
    settings.ncuda = 0;
    settings.nopencl = 0;
    settings.global_sched_ctx_min_priority = 0;
    settings.global_sched_ctx_max_priority = static_cast<int>(cholesky.task_count());
    check(starpu_mpi_init_conf(&argc, &argv, 1, MPI_COMM_WORLD, &settings), "starpu_mpi_init_conf");
    const int rank = starpu_mpi_world_rank();
    const std::vector<starpu_data_handle_t> tiles = register_tiles(cholesky, rank, starpu_mpi_world_size());

    const double seconds = factor_seconds(cholesky, tiles);
    for (Index tile = 0; tile < tiles.size(); ++tile) {
        starpu_mpi_get_data_on_node(MPI_COMM_WORLD, tiles[tile], 0);
        if (rank == 0 && starpu_mpi_data_get_rank(tiles[tile]) != 0) {
            starpu_data_acquire(tiles[tile], STARPU_R);
            const std::span<double> kept = cholesky.elements_of(tile);
            std::copy_n(static_cast<double*>(starpu_data_get_local_ptr(tiles[tile])), kept.size(), kept.begin());
            starpu_data_release(tiles[tile]);
        }
    }
    std::ranges::for_each(tiles, starpu_data_unregister);
    starpu_mpi_shutdown();
    if (rank == 0) {
        std::cout << R"({"makespan_seconds": )" << seconds << R"(, "factor_digest": ")" << std::hex << std::setfill('0')
                  << std::setw(16) << cholesky.digest() << "\"}\n";
    }
}

}  // namespace
}  // namespace rwflow::bench

int main(int argc, char** argv) {
    try {
        rwflow::bench::run(argc, argv);
        return 0;
    } catch (const std::exception& error) {
        std::cerr << argv[0] << ": " << error.what() << '\n';
        return 1;
    }
}
