#include "ops/cpu/blas.hpp"

#include <cblas.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "engine/base/fork.hpp"
#include "engine/base/lasting.hpp"
#include "engine/base/scope_exit.hpp"
#include "engine/topology/openblas.hpp"

namespace rwflow::ops::cpu {
namespace {

class Gate final : rwflow::detail::os::ForkParticipant {
public:
    static Gate& get() {
        static rwflow::detail::Lasting<Gate> gate;
        // The engine's library may stay loaded when this one is closed.
        static const rwflow::detail::ScopeExit leave{[] { gate.get().leave_forks(); }};
        return gate.get();
    }

    void enter() {
        std::unique_lock lock{mutex_};
        room_.wait(lock, [this] { return limit_ == 0 || inside_ < limit_; });
        peak_ = std::max(peak_, ++inside_);
        // Threads of its own would exceed the budget, and change the last bits. With OpenMP the setting is per thread.
        if (openblas_get_num_threads() != 1 || openblas_get_parallel() == OPENBLAS_OPENMP) {
            openblas_set_num_threads(1);
        }
    }
    void leave() {
        --inside_;  // Before the lock, which a fork holds while it waits for this.
        const std::lock_guard guard{mutex_};
        room_.notify_one();
    }
    void set_limit(int calls) {
        const std::lock_guard guard{mutex_};
        limit_ = calls;
        peak_ = inside_;
        room_.notify_all();
    }
    int limit() {
        const std::lock_guard guard{mutex_};
        return limit_;
    }
    int peak() {
        const std::lock_guard guard{mutex_};
        return peak_;
    }

private:
    friend rwflow::detail::Lasting<Gate>;
    Gate() { join_forks(); }

    // A child would inherit the locks that OpenBLAS holds during a call.
    void lock_for_fork() noexcept override {
        mutex_.lock();
        while (inside_ != 0) {
            std::this_thread::sleep_for(std::chrono::microseconds{50});
        }
    }
    void unlock_after_fork() noexcept override { mutex_.unlock(); }
    void recover_in_child() noexcept override {
        std::construct_at(&room_);  // Its waiters were left in the parent.
    }

    std::mutex mutex_;  // Guards all below.
    std::condition_variable room_;
    int limit_ =
        rwflow::detail::openblas_call_limit(openblas_get_parallel() == OPENBLAS_SEQUENTIAL, openblas_get_config());
    std::atomic<int> inside_{0};
    int peak_ = 0;
};

template <class T, class Gemm>
void call(Gemm gemm, const Product<T>& p) {
    if (p.rows == 0 || p.columns == 0) {
        return;
    }
    const auto form = [](const Factor<T>& factor) { return factor.transposed ? CblasTrans : CblasNoTrans; };
    const auto stride = [](const Factor<T>& factor) { return blas_integer(std::max<std::size_t>(factor.stride, 1)); };
    const BlasTurn turn;
    gemm(CblasRowMajor, form(p.a), form(p.b), blas_integer(p.rows), blas_integer(p.columns), blas_integer(p.depth),
         T{1}, p.a.data, stride(p.a), p.b.data, stride(p.b), T{0}, p.c, blas_integer(p.c_stride));
}

}  // namespace

void blas_multiply(const Product<float>& product) { call(cblas_sgemm, product); }
void blas_multiply(const Product<double>& product) { call(cblas_dgemm, product); }

BlasTurn::BlasTurn() { Gate::get().enter(); }
BlasTurn::~BlasTurn() { Gate::get().leave(); }

int blas_limit() { return Gate::get().limit(); }
void set_blas_limit(int calls) { Gate::get().set_limit(calls); }
int blas_peak() { return Gate::get().peak(); }

}  // namespace rwflow::ops::cpu
