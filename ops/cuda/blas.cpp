#include "ops/cuda/blas.hpp"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/base/scope_exit.hpp"

namespace rwflow::detail {
namespace {

const std::string& library_name() {
    static const std::string name = "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR);
    return name;
}

[[noreturn]] void refuse_library(const std::string& cause) {
    throw GpuError{"cannot load cuBLAS: " + cause + ". Install " + library_name() +
                   ", which comes with the CUDA toolkit, or add its folder to LD_LIBRARY_PATH."};
}

void* open_library() {
    if (void* const library = dlopen(library_name().c_str(), RTLD_NOW)) {
        return library;
    }
    const std::string cause = dlerror();
    if (Dl_info runtime{}; dladdr(reinterpret_cast<void*>(&cudaGetDevice), &runtime) != 0) {
        const std::string path = runtime.dli_fname;
        if (void* const library = dlopen((path.substr(0, path.rfind('/') + 1) + library_name()).c_str(), RTLD_NOW)) {
            return library;
        }
    }
    refuse_library(cause);
}

template <class Function>
struct Routine {
    Routine(void* library, const char* symbol)
        : name{symbol}, function{reinterpret_cast<Function*>(dlsym(library, symbol))} {
        if (function == nullptr) {
            refuse_library(library_name() + " has no " + symbol);
        }
    }

    const char* name;
    Function* function;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `member` is a name.
#define RWFLOW_ROUTINE(member, symbol) \
    Routine<decltype(symbol)> member { library, #symbol }
// NOLINTEND(bugprone-macro-parentheses)
struct Cublas {
    void* library = open_library();
    RWFLOW_ROUTINE(status_name, cublasGetStatusName);
    RWFLOW_ROUTINE(status_text, cublasGetStatusString);
    RWFLOW_ROUTINE(create, cublasCreate_v2);
    RWFLOW_ROUTINE(destroy, cublasDestroy_v2);
    RWFLOW_ROUTINE(set_stream, cublasSetStream_v2);
    RWFLOW_ROUTINE(sgemm, cublasSgemm_v2);
    RWFLOW_ROUTINE(dgemm, cublasDgemm_v2);
    RWFLOW_ROUTINE(dsyrk, cublasDsyrk_v2);
    RWFLOW_ROUTINE(dtrsm, cublasDtrsm_v2);
};

const Cublas& cublas() {
    static const Cublas loaded;
    return loaded;
}

template <class Function, class... Arguments>
void call(const Routine<Function>& routine, Arguments... arguments) {
    if (const cublasStatus_t status = routine.function(arguments...); status != CUBLAS_STATUS_SUCCESS) {
        throw GpuError{std::string{routine.name} + " failed: " + cublas().status_text.function(status) + " (" +
                           cublas().status_name.function(status) + ')',
                       cudaGetLastError()};
    }
}

// Note [cuBLAS handles]
// A call borrows a handle of its GPU and points it at its stream, so no two threads use one at once. cuBLAS keeps the
// workspaces of one handle's streams apart. Destroying a handle waits for the whole device, so the threads share them:
// a worker that ends early destroys none.
class Handles {
public:
    Handles() = default;
    Handles(const Handles&) = delete;
    Handles& operator=(const Handles&) = delete;

    ~Handles() {
        int current = 0;
        const bool restore = cudaGetDevice(&current) == cudaSuccess;
        for (int gpu = 0; gpu < max_gpus; ++gpu) {
            for (cublasHandle_t handle : idle_[gpu]) {
                cudaSetDevice(gpu);
                cublas().destroy.function(handle);
            }
        }
        if (restore) {
            cudaSetDevice(current);
        }
        cudaGetLastError();  // That of a lost device is nobody's news.
    }

    /// `gpu` is the current device.
    cublasHandle_t borrow(int gpu) {
        cublasHandle_t handle = nullptr;
        if (const std::lock_guard lock{mutex_}; !idle_[gpu].empty()) {
            handle = idle_[gpu].back();
            idle_[gpu].pop_back();
            return handle;
        }
        call(cublas().create, &handle);
        return handle;
    }

    void give_back(int gpu, cublasHandle_t handle) noexcept {
        const std::lock_guard lock{mutex_};
        idle_[gpu].push_back(handle);
    }

private:
    std::mutex mutex_;
    std::array<std::vector<cublasHandle_t>, max_gpus> idle_;
};

thread_local std::shared_ptr<Handles> this_threads_share;

Handles& shared_handles() {
    if (!this_threads_share) {
        static std::mutex mutex;
        static std::weak_ptr<Handles> living;
        const std::lock_guard lock{mutex};
        this_threads_share = living.lock();
        if (!this_threads_share) {
            living = this_threads_share = std::make_shared<Handles>();
        }
    }
    return *this_threads_share;
}

template <class Function, class... Arguments>
void issue(const Context& context, const Routine<Function>& routine, Arguments... arguments) {
    const int gpu = context.device().gpu_index();
    if (gpu < 0) {
        throw GpuError{"cannot call cuBLAS: the operation is not on a GPU. Push it with a GPU as its device."};
    }
    Handles& handles = shared_handles();
    cublasHandle_t handle = handles.borrow(gpu);
    const ScopeExit give_back{[&]() noexcept { handles.give_back(gpu, handle); }};
    call(cublas().set_stream, handle, context.stream());
    call(routine, handle, arguments...);
}

cublasOperation_t convert(Transpose op) noexcept { return op == Transpose::yes ? CUBLAS_OP_T : CUBLAS_OP_N; }

cublasFillMode_t convert(Triangle triangle) noexcept {
    return triangle == Triangle::lower ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
}

}  // namespace

void sgemm(const Context& context, Transpose op_a, Transpose op_b, int m, int n, int k, float alpha, const float* a,
           int lda, const float* b, int ldb, float beta, float* c, int ldc) {
    issue(context, cublas().sgemm, convert(op_a), convert(op_b), m, n, k, &alpha, a, lda, b, ldb, &beta, c, ldc);
}

void dgemm(const Context& context, Transpose op_a, Transpose op_b, int m, int n, int k, double alpha, const double* a,
           int lda, const double* b, int ldb, double beta, double* c, int ldc) {
    issue(context, cublas().dgemm, convert(op_a), convert(op_b), m, n, k, &alpha, a, lda, b, ldb, &beta, c, ldc);
}

void dsyrk(const Context& context, Triangle triangle, Transpose op, int n, int k, double alpha, const double* a,
           int lda, double beta, double* c, int ldc) {
    issue(context, cublas().dsyrk, convert(triangle), convert(op), n, k, &alpha, a, lda, &beta, c, ldc);
}

void dtrsm(const Context& context, Side side, Triangle triangle, Transpose op, int m, int n, double alpha,
           const double* a, int lda, double* b, int ldb) {
    issue(context, cublas().dtrsm, side == Side::left ? CUBLAS_SIDE_LEFT : CUBLAS_SIDE_RIGHT, convert(triangle),
          convert(op), CUBLAS_DIAG_NON_UNIT, m, n, &alpha, a, lda, b, ldb);
}

void release_blas_handles() noexcept { this_threads_share.reset(); }

}  // namespace rwflow::detail
