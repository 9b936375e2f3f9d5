// `rwflow run augment [FOLDER]`: the image pipeline, as a part of the command `run`.
#pragma once

#include <optional>
#include <rwflow/options.hpp>
#include <string>

#include "tools/cli/command.hpp"

namespace rwflow::augment {

class Workload {
public:
    /// Call it after FILE is declared.
    void declare(CLI::App& app);

    /// Whether FILE names this workload.
    /// @throws std::invalid_argument  if not and one of its options is given, or if so and `other_options` are.
    [[nodiscard]] bool chosen(const std::optional<std::string>& file, bool other_options) const;

    /// `device` is a name for `Engine::device`.
    [[nodiscard]] cli::Result run(const Options& chosen, const std::string& device = "cpu") const;

private:
    std::optional<std::string> folder_;
    std::optional<std::string> recipe_;
    std::optional<std::string> save_;
    int epochs_ = 0;
    int seed_ = -1;
};

}  // namespace rwflow::augment
