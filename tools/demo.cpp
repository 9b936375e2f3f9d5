// What `tools/run` shows without arguments: `rwflow run`, in a program that needs little more than the engine and so
// builds in half the time.
#include <exception>
#include <iostream>

#include "tools/cli/result.hpp"
#include "tools/commands/run/cholesky_run.hpp"

int main() {
    try {
        const rwflow::cli::Result result = rwflow::workloads::run_cholesky(rwflow::workloads::default_matrix_size, {});
        std::cout << result.text << std::flush;
        if (result.failure.empty()) {
            return 0;
        }
        std::cerr << "rwflow: " << result.failure << '\n';
    } catch (const std::exception& error) {
        std::cerr << "rwflow: " << error.what() << '\n';
    }
    return 1;
}
