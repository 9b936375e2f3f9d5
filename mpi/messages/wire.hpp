// MPI, as far as rwflow uses it. Only wire.cpp includes its header. A failed call ends the job.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace rwflow::detail::net {

/// A communicator of our own. One thread at a time may use it. Making and destroying it are collective.
class Wire {
public:
    enum class Tag : int { records, payload };
    static constexpr int anyone = -1;
    using Done = std::function<void(int source, std::size_t size_bytes)>;

    /// Without a handle, on `MPI_COMM_WORLD`, after starting MPI if need be.
    explicit Wire(std::optional<int> fortran_handle);
    Wire(const Wire&) = delete;
    Wire& operator=(const Wire&) = delete;
    /// Cancels the receives that are open.
    ~Wire();

    [[nodiscard]] int fortran_handle() const noexcept;
    [[nodiscard]] int rank() const noexcept { return rank_; }
    [[nodiscard]] int size() const noexcept { return size_; }
    /// Whether MPI runs at `MPI_THREAD_MULTIPLE`.
    [[nodiscard]] static bool allows_any_thread() noexcept;
    /// @throws std::logic_error  if only another thread may call MPI.
    static void check_thread(const char* action);

    /// Collective: the lists of all ranks.
    [[nodiscard]] std::vector<std::vector<int>> gather(const std::vector<int>& own) const;
    /// Collective: the lists of the ranks on this machine, in their order. `place` becomes this one's.
    [[nodiscard]] std::vector<std::vector<int>> gather_on_machine(const std::vector<int>& own, int& place) const;

    /// Of any size. Between two ranks, those with one tag match in order. `poll` calls `done`.
    /// Only one receive at a time may be from `anyone`.
    void send(int to, Tag tag, std::span<const std::byte> bytes, Done done);
    void receive(int from, Tag tag, std::span<std::byte> bytes, Done done);
    /// Returns whether anything has completed.
    bool poll();
    [[nodiscard]] std::size_t open_requests() const noexcept;

private:
    struct State;
    template <class Start>
    void start_chunks(std::size_t size_bytes, Done done, Start start);

    std::unique_ptr<State> state_;
    int rank_ = 0;
    int size_ = 1;
};

}  // namespace rwflow::detail::net
