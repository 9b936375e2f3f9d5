// The functions of OpenBLAS that limit_library_threads calls. With SERIAL it is a serial build. Otherwise
// it is a pthreads build for three threads, with the names that it has in a NumPy wheel.
#ifdef SERIAL
extern "C" {
int openblas_get_num_threads() { return 1; }
void openblas_set_num_threads(int /*threads*/) {}
int openblas_get_parallel() { return 0; }
const char* openblas_get_config() { return "OpenBLAS 0.3.21 DYNAMIC_ARCH NO_AFFINITY Haswell SINGLE_THREADED"; }
}
#else
namespace {
int num_threads = 3;
}

// NOLINTBEGIN(readability-identifier-naming): NumPy chose these names.
extern "C" {
int scipy_openblas_get_num_threads64_() { return num_threads; }
void scipy_openblas_set_num_threads64_(int threads) { num_threads = threads; }
int scipy_openblas_get_parallel64_() { return 1; }
const char* scipy_openblas_get_config64_() { return "OpenBLAS 0.3.27  USE64BITINT NO_AFFINITY Haswell MAX_THREADS=3"; }
}
// NOLINTEND(readability-identifier-naming)
#endif
