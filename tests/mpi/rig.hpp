// What the tests on several ranks share. Every rank runs the same cases, in the same order.
#pragma once

#include <algorithm>
#include <optional>
#include <rwflow/mpi.hpp>
#include <string>

#include "tests/support/catch.hpp"

namespace rwflow::test {

/// With RWFLOW_TEST_THREAD_LEVEL the test is a host: it starts MPI as "single" or "multiple", and reverses the ranks.
const mpi::World& world();

struct RankRig {
    explicit RankRig(const Options& options = {.workers = 2}, const StorageOptions& memory = {},
                     const mpi::CommunicatorOptions& talk = {})
        : engine{world().engine(options)}, storage{engine, memory}, ranks{world(), engine, storage, talk} {}

    template <class T>
    Buffer<T> filled(std::size_t count, T value, std::string_view name = {}) {
        Buffer<T> buffer = storage.buffer<T>(count, name);
        storage.push([value](View<T> out) { std::ranges::fill(out, value); }, overwrite(buffer));
        return buffer;
    }
    template <class T>
    std::vector<T> values(const Buffer<T>& buffer) {
        ranks.wait(buffer);
        const HostGuard<T> guard = storage.host_read(buffer);
        return {guard.begin(), guard.end()};
    }

    Engine engine;
    Storage storage;
    mpi::Communicator ranks;
    const int rank = ranks.rank();
    const int size = ranks.size();
    const int next = (rank + 1) % size;
    const int previous = (rank + size - 1) % size;
};

/// What `call` throws, if that is an `Error`.
template <class Error, class Call>
std::optional<Error> thrown_by(const Call& call) {
    try {
        call();
    } catch (const Error& error) {
        return error;
    }
    return std::nullopt;
}

template <class Error>
std::optional<Error> cause_of(const std::optional<OpError>& error) {
    return error ? thrown_by<Error>([&] { std::rethrow_exception(error->cause()); }) : std::nullopt;
}

template <class Error>
bool says(const std::optional<Error>& error, const std::string& part) {
    UNSCOPED_INFO((error ? error->what() : "nothing was thrown") << "\nshould have: " << part);
    return error && std::string{error->what()}.find(part) != std::string::npos;
}

}  // namespace rwflow::test
