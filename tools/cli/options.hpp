// Options that several commands take, and checks of values. Give a check to `CLI::Option::transform`.
//
// CLI11's own checks do not do for numbers: `Range` lets NaN pass and reads 010 as 8, and `AsSizeValue` refuses 1.5G.
#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace rwflow::cli {

/// A decimal number from `min` to `max`. `Number` is `int` or `double`.
template <class Number>
CLI::Validator within(Number min, Number max);

/// A positive size, such as 4096, 512M or 1.5GiB. K, M, G and T are powers of 1,024, however they are spelt.
CLI::Validator size_in_bytes();

/// `--workers N`. Start `workers` at 0, which leaves the choice to the engine.
void add_workers_option(CLI::App& app, int& workers);

/// `--trace OUT`, for `Options::trace`.
void add_trace_option(CLI::App& app, std::string& path);

}  // namespace rwflow::cli
