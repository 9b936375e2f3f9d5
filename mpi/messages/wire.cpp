#include "mpi/messages/wire.hpp"

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string>

#include "engine/base/launch.hpp"
#include "mpi/tuning.hpp"

namespace rwflow::detail::net {
namespace {

// Between machines, MPICH 5.0 on UCX may never complete a receive from MPI_ANY_SOURCE. A probe for the source is safe.
#ifdef MPICH_VERSION
constexpr bool probes_for_source = true;
#else
constexpr bool probes_for_source = false;
#endif

std::vector<std::vector<int>> gather_lists(MPI_Comm ranks, const std::vector<int>& own) {
    int count = 0;
    MPI_Comm_size(ranks, &count);
    const auto length = static_cast<int>(own.size());
    std::vector<int> lengths(count);
    MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, ranks);
    std::vector<int> starts(count + 1);
    std::partial_sum(lengths.begin(), lengths.end(), starts.begin() + 1);
    std::vector<int> all(starts.back());
    MPI_Allgatherv(own.data(), length, MPI_INT, all.data(), lengths.data(), starts.data(), MPI_INT, ranks);

    std::vector<std::vector<int>> lists(count);
    for (int index = 0; index < count; ++index) {
        lists[index].assign(all.begin() + starts[index], all.begin() + starts[index + 1]);
    }
    return lists;
}

// As "Open MPI v4.1.4" or "MPICH Version: 4.2.0".
std::string mpi_library_name() {
    std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    std::string name;
    std::istringstream words{text.substr(0, std::min(text.find_first_of(",\n"), text.find('\0')))};
    for (std::string word; words >> word;) {
        name.append(name.empty() ? "" : " ").append(word);
    }
    return name;
}

// An MPI that does not understand the launcher takes the process for one that was started by hand.
void refuse_foreign_launcher(const std::optional<Launcher>& launcher) {
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size == 1 && launcher && !launcher->sign_of_others.empty()) {
        throw std::runtime_error{
            "cannot join the other ranks: " + launcher->name + " has started several processes (" +
            launcher->sign_of_others + "), but this program's MPI (" + mpi_library_name() +
            ") finds only this one, so each would run the whole job.\n"
            "  Start it with the mpiexec of that MPI, or build it with the launcher's MPI. Under Slurm, give srun the "
            "--mpi= that this MPI supports: pmix or pmi2.\n"
            "  For separate jobs, start each through `env " +
            launcher->hiding_flags + "`."};
    }
}

// MPICH's launcher kills the other ranks when one exits without MPI_Finalize, and yet reports its status, even 0.
void forbid_success(int status, void* /*unused*/) {
    int finalised = 0;
    MPI_Finalized(&finalised);
    if (status == 0 && finalised == 0) {
        std::fputs("rwflow: an exception has destroyed this rank's World, so the job has failed\n", stderr);
        std::fflush(nullptr);
        std::_Exit(EXIT_FAILURE);
    }
}

}  // namespace

struct Wire::State {
    /// A receive from anyone that MPI has not been given yet.
    struct Listener {
        Tag tag;
        std::span<std::byte> bytes;
        Done done;
    };

    MPI_Comm communicator = MPI_COMM_NULL;
    bool finalises = false;
    int exceptions = std::uncaught_exceptions();
    std::vector<MPI_Request> requests;
    std::vector<Done> callbacks;  // One for each request.
    std::optional<Listener> listener;
    std::vector<int> indexes;
    std::vector<MPI_Status> statuses;
};

Wire::Wire(std::optional<int> fortran_handle) : state_{std::make_unique<State>()} {
    const std::optional<Launcher> launcher = find_launcher();  // Starting MPI alone sets some of its variables.
    int started = 0;
    int finalised = 0;
    MPI_Initialized(&started);
    MPI_Finalized(&finalised);
    if (finalised != 0) {
        throw std::logic_error{
            "cannot use MPI: it has been finalised, and cannot start again. Keep the first World for the whole run."};
    }
    if (started == 0 && fortran_handle) {
        throw std::logic_error{"cannot use the communicator: MPI is not initialised. Call MPI_Init_thread first."};
    }
    if (started == 0) {
        int level = 0;
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
        state_->finalises = true;
    }
    check_thread("use MPI");
    refuse_foreign_launcher(launcher);
    MPI_Comm given = fortran_handle ? MPI_Comm_f2c(*fortran_handle) : MPI_COMM_WORLD;
    int unusable = given == MPI_COMM_NULL || given == MPI_Comm{} ? 1 : 0;
    if (unusable == 0) {
        MPI_Comm_test_inter(given, &unusable);
    }
    if (unusable != 0) {
        throw std::invalid_argument{
            "cannot use the communicator: it is null, unknown or an intercommunicator. Give MPI_Comm_c2f of an "
            "intracommunicator."};
    }
    MPI_Comm_dup(given, &state_->communicator);
    MPI_Comm_set_errhandler(state_->communicator, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(state_->communicator, &rank_);
    MPI_Comm_size(state_->communicator, &size_);
}

Wire::~Wire() {
    int finalised = 0;
    MPI_Finalized(&finalised);
    if (finalised != 0) {  // The host has been quicker.
        return;
    }
    if (state_->finalises && size_ > 1 && std::uncaught_exceptions() > state_->exceptions) {
        on_exit(forbid_success, nullptr);
        return;  // The others may never come. Without MPI_Finalize, this rank's exit ends the job.
    }
    for (MPI_Request& request : state_->requests) {
        MPI_Cancel(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Comm_free(&state_->communicator);
    if (state_->finalises) {
        MPI_Finalize();
    }
}

int Wire::fortran_handle() const noexcept { return MPI_Comm_c2f(state_->communicator); }

bool Wire::allows_any_thread() noexcept {
    int level = 0;
    MPI_Query_thread(&level);
    return level == MPI_THREAD_MULTIPLE;
}

void Wire::check_thread(const char* action) {
    int level = 0;
    int is_main = 0;
    MPI_Query_thread(&level);
    MPI_Is_thread_main(&is_main);
    if (level < MPI_THREAD_SERIALIZED && is_main == 0) {
        throw std::logic_error{std::string{"cannot "} + action +
                               " on this thread: below MPI_THREAD_SERIALIZED, only the thread that has started MPI may "
                               "call it. Make the call there, or give MPI_Init_thread the level MPI_THREAD_MULTIPLE."};
    }
}

std::vector<std::vector<int>> Wire::gather(const std::vector<int>& own) const {
    return gather_lists(state_->communicator, own);
}

std::vector<std::vector<int>> Wire::gather_on_machine(const std::vector<int>& own, int& place) const {
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(state_->communicator, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &place);
    std::vector<std::vector<int>> lists = gather_lists(machine, own);
    MPI_Comm_free(&machine);
    return lists;
}

template <class Start>
void Wire::start_chunks(std::size_t size_bytes, Done done, Start start) {
    if (size_bytes > tuning::chunk_bytes) {
        auto left = std::make_shared<std::size_t>(size_bytes);
        done = [left, size_bytes, whole = std::move(done)](int source, std::size_t /*chunk*/) {
            if ((*left -= std::min(*left, tuning::chunk_bytes)) == 0) {
                whole(source, size_bytes);
            }
        };
    }
    std::size_t offset = 0;
    for (; size_bytes - offset > tuning::chunk_bytes; offset += tuning::chunk_bytes) {
        state_->callbacks.push_back(done);
        start(offset, static_cast<int>(tuning::chunk_bytes), &state_->requests.emplace_back());
    }
    state_->callbacks.push_back(std::move(done));
    start(offset, static_cast<int>(size_bytes - offset), &state_->requests.emplace_back());
}

void Wire::send(int to, Tag tag, std::span<const std::byte> bytes, Done done) {
    start_chunks(bytes.size(), std::move(done), [&](std::size_t offset, int count, MPI_Request* request) {
        MPI_Isend(bytes.data() + offset, count, MPI_BYTE, to, static_cast<int>(tag), state_->communicator, request);
    });
}

void Wire::receive(int from, Tag tag, std::span<std::byte> bytes, Done done) {
    if (probes_for_source && from == anyone) {
        state_->listener = State::Listener{tag, bytes, std::move(done)};
        return;
    }
    start_chunks(bytes.size(), std::move(done), [&](std::size_t offset, int count, MPI_Request* request) {
        MPI_Irecv(bytes.data() + offset, count, MPI_BYTE, from == anyone ? MPI_ANY_SOURCE : from, static_cast<int>(tag),
                  state_->communicator, request);
    });
}

bool Wire::poll() {
    State& state = *state_;
    if (state.listener) {
        int found = 0;
        MPI_Status status;
        MPI_Iprobe(MPI_ANY_SOURCE, static_cast<int>(state.listener->tag), state.communicator, &found, &status);
        if (found != 0) {
            receive(status.MPI_SOURCE, state.listener->tag, state.listener->bytes, std::move(state.listener->done));
            state.listener.reset();
        }
    }
    state.indexes.resize(state.requests.size());
    state.statuses.resize(state.requests.size());
    int count = 0;
    // Open MPI makes progress only once it has found nothing complete, and does not look again.
    for (int attempt = 0; attempt < 2 && count == 0; ++attempt) {
        MPI_Testsome(static_cast<int>(state.requests.size()), state.requests.data(), &count, state.indexes.data(),
                     state.statuses.data());
    }
    if (count == 0 || count == MPI_UNDEFINED) {
        return false;
    }
    for (int each = 0; each < count; ++each) {
        int size_bytes = 0;
        MPI_Get_count(&state.statuses[each], MPI_BYTE, &size_bytes);
        const Done done = std::move(state.callbacks[state.indexes[each]]);  // It may add requests.
        done(state.statuses[each].MPI_SOURCE, static_cast<std::size_t>(size_bytes));
    }
    std::size_t kept = 0;
    for (std::size_t index = 0; index < state.requests.size(); ++index) {
        if (state.requests[index] != MPI_REQUEST_NULL) {
            state.requests[kept] = state.requests[index];
            state.callbacks[kept++].swap(state.callbacks[index]);
        }
    }
    state.requests.resize(kept);
    state.callbacks.resize(kept);
    return true;
}

std::size_t Wire::open_requests() const noexcept { return state_->requests.size() + (state_->listener ? 1 : 0); }

}  // namespace rwflow::detail::net
