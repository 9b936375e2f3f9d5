#include "tools/commands/stress/listing.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace rwflow::stress {
namespace {

constexpr std::size_t max_listed_steps = 200;

const char* name_of(AccessMode mode) {
    return std::array{"read", "write", "overwrite", "commute"}[static_cast<std::size_t>(mode)];
}

std::string text_of(const Patch& patch) {
    if (patch.count == 0) {
        return "";
    }
    if (patch.is_object()) {
        return fmt::format(" {}({})", name_of(patch.mode), name_of_buffer(patch.buffer));
    }
    std::string text =
        fmt::format(" {}(b{}[{}:{}]", name_of(patch.mode), +patch.buffer, +patch.first, patch.first + patch.count);
    for (const Patch::Axis axis : patch.axes) {
        text += axis.count > 1 ? fmt::format(" x{} every {}", +axis.count, +axis.stride) : "";
    }
    return text + std::array{")", ", second wrap)", ", fleeting wrap)"}[static_cast<std::size_t>(patch.wrap)];
}

std::string text_of(const Step& step) {
    constexpr std::array actions{
        "push",         "wait",   "wait_all",  "wait_group", "cancel",     "clear_error", "clear_every_error",
        "renew_buffer", "rewrap", "host_read", "on_ready",   "host_write", "scope",       "replay"};
    constexpr std::array<const char*, trait_count> traits{
        "async",         "finishes_at_once", "abandons",    "fails",  "always", "blocking",
        "one_at_a_time", "two_at_a_time",    "names_twice", "nests",  "spawns", "cancels",
        "on_device",     "blends",           "tries",       "loops",  "awaits", "forks",
        "on_grid",       "reduces",          "zeros",       "repeats"};
    std::string text = fmt::format("#{} {}", step.id, actions[static_cast<std::size_t>(step.action)]);
    text += step.action == Action::renew_buffer || step.action == Action::rewrap
                ? fmt::format(" {}", name_of_buffer(step.target.buffer))
                : "";
    text += step.submits() ? " by submit" : "";
    text += step.block != 0 ? fmt::format(" of up to {} pushes", +step.block) : "";
    text += step.launches != 0 ? fmt::format(" launches={}", +step.launches) : "";
    text += text_of(step.source) + text_of(step.target);
    for (const Touch touch : step.touches()) {
        text += fmt::format(" {}(v{})", name_of(touch.mode), +touch.variable);
    }
    for (unsigned bit = 0; bit < trait_count; ++bit) {
        text += step.has(1U << bit) ? fmt::format(" {}", traits[bit]) : "";
    }
    text += step.group != 0 ? fmt::format(" group={}", +step.group) : "";
    return text + (step.priority != 0 ? fmt::format(" priority={}", +step.priority) : "");
}

std::string text_of(Observation word, bool is_push) {
    if (word == nothing_seen) {
        return is_push ? "no run of its body" : "no error";
    }
    if (word == overcrowded) {
        return "too many holders of its resource";
    }
    if (word == miscounted) {
        return "an object that was not destroyed exactly once";
    }
    if (word == littered) {
        return "a file that was left behind or kept open";
    }
    if (is_push || (word & Blame::tag) == 0) {  // The sum of several launches may have any bit.
        return fmt::format("data with the hash {:x}", word);
    }
    constexpr std::array causes{"its own exception", "Abandoned",     "an unexpected exception",
                                "Cancelled",         "InjectedFault", "OutOfMemory",
                                "Unwritten",         "DiskError",     "a reason not to start"};
    const Blame blame = Blame::of(word);
    return fmt::format("the error of #{} ({}){}", blame.id, causes[static_cast<std::size_t>(blame.cause)],
                       blame.others != 0 ? fmt::format(" with {} more", blame.others) : "");
}

std::string settings_of(const Program& program) {
    std::string text =
        fmt::format("{} {}pusher{}", program.pushers, program.racing ? "racing " : "", program.pushers == 1 ? "" : "s");
    text += fmt::format(", max_pending_ops {}, blocking_threads {}", program.max_pending_ops, program.blocking_threads);
    if (std::ranges::any_of(program.steps, &Step::uses_buffers)) {
        text += fmt::format(", cell_bytes {}{}{}{}", program.cell_bytes, program.wraps ? ", b0 and b1 wrapped" : "",
                            program.budgeted ? ", a tight budget" : "", program.pooled ? "" : ", no pool");
        text += program.spills ? fmt::format(", spilling beyond {} cells", program.cells_in_budget()) : "";
        text += program.has_files ? ", b2 and b5 on files" : "";
    }
    const Faults& faults = program.faults;
    for (const auto& [name, number] : {std::pair{"disk_full", faults.disk_full},
                                       {"write_error", faults.write_error},
                                       {"read_error", faults.read_error},
                                       {"short_read", faults.short_read}}) {
        text += number != 0 ? fmt::format(", {}={}, disk_failures={}", name, number, faults.disk_failures) : "";
    }
    return text + (program.faults.throws > 0 ? fmt::format(", faults of seed {}", program.faults.seed) : "");
}

}  // namespace

std::vector<std::string> list_program(const Program& program, std::size_t focus) {
    const std::size_t count = program.steps.size();
    const std::size_t last = std::min(count, std::max(focus + 1, max_listed_steps));
    const std::size_t first = last - std::min(last, max_listed_steps);
    std::vector<std::string> lines{settings_of(program)};
    if (first != 0) {
        lines.push_back(fmt::format("({} steps)", first));
    }
    for (std::size_t at = first; at < last; ++at) {
        lines.push_back(text_of(program.steps[at]));
    }
    if (last != count) {
        lines.push_back(fmt::format("({} steps)", count - last));
    }
    return lines;
}

std::string describe(const Program& program, const Verdict& verdict) {
    const Mismatch& mismatch = verdict.mismatch;
    const Step* step = mismatch.at < program.steps.size() ? &program.steps[mismatch.at] : nullptr;
    const std::string where = step != nullptr ? fmt::format("step #{}", step->id) : "the closing wait_all";
    if (verdict.kind == Verdict::Kind::hang) {
        return "it hangs at " + where;
    }
    if (mismatch.out_of_order) {
        return "the push of " + where + " did not take effect in its pusher's order";
    }
    const std::string& surprise = verdict.record.surprise;
    const bool is_push = step != nullptr && step->action == Action::push;
    // If a body has not run, the next error that a wait saw mostly says why.
    std::string later;
    for (std::size_t at = mismatch.at + 1;
         is_push && mismatch.seen == nothing_seen && later.empty() && at < program.steps.size(); ++at) {
        if (const Observation word = verdict.record.seen[at];
            program.steps[at].action != Action::push && (word & Blame::tag) != 0) {
            later = fmt::format("; step #{} then saw {}", program.steps[at].id, text_of(word, false));
        }
    }
    return fmt::format("{} saw {}, where the serial model has {}{}{}", where, text_of(mismatch.seen, is_push),
                       text_of(mismatch.expected, is_push), later,
                       surprise.empty() ? "" : "; an operation failed with: " + surprise);
}

}  // namespace rwflow::stress
