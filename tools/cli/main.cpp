// The rwflow program: runs one command, prints its result and chooses the exit status.
#include <exception>
#include <iostream>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tools/cli/command_line.hpp"
#include "tools/commands/ranks/ranks.hpp"

namespace rwflow::cli {
namespace {

constexpr int status_fine = 0;
constexpr int status_failed = 1;
constexpr int status_bad_input = 2;

std::pair<Result, int> execute(const std::vector<std::string>& words) {
    try {
        Result result = parse_command_line(words)->run();
        const int status = result.failure.empty() ? status_fine : status_failed;
        return {std::move(result), status};
    } catch (const std::invalid_argument& error) {
        return {Result{.failure = error.what()}, status_bad_input};
    } catch (const std::bad_alloc&) {
        return {Result{.failure = "out of memory"}, status_failed};
    } catch (const std::exception& error) {
        return {Result{.failure = error.what()}, status_failed};
    }
}

int run_program(const std::vector<std::string>& words) {
    auto [result, status] = execute(words);
    if (ranks::Ranks::current != nullptr && !ranks::Ranks::current->speaks(result)) {
        return status;
    }
    if (status != status_fine) {
        result.json["error"] = result.failure;
    }
    std::cout << (wants_json(words) ? dump(result.json) + '\n' : result.text) << std::flush;
    if (status != status_fine) {
        // In one write: Open MPI 5 may pass the start of an unfinished line on to stdout.
        std::cerr << "rwflow: " + result.failure + '\n';
    } else if (!std::cout) {
        std::cerr << "rwflow: cannot write the result to stdout\n";
        return status_failed;
    }
    return status;
}

}  // namespace
}  // namespace rwflow::cli

int main(int argc, char** argv) {
    try {
        const auto ranks = rwflow::ranks::join(argv);
        return rwflow::cli::run_program({argv + (argc > 0 ? 1 : 0), argv + argc});
    } catch (const std::exception& error) {
        std::cerr << "rwflow: " + std::string{error.what()} + '\n';
        return rwflow::cli::status_failed;
    }
}
