#include "tools/commands/report/messages.hpp"

#include <algorithm>
#include <map>
#include <string_view>
#include <tuple>
#include <utility>

namespace rwflow::report {
namespace {

/// Takes the first word off `text`.
std::string_view take_word(std::string_view& text) {
    const std::string_view word = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    return word;
}

class Matcher {
public:
    explicit Matcher(Trace& trace) : trace_{trace} {
        for (const Process& process : trace.processes) {
            ranks_.push_back(std::to_string(process.rank));
        }
    }

    /// The names are "send to R tag T", "await from R tag T", "receive from R tag T" and "WORD #N", and may go on.
    void add(Index index) {
        const Op& op = trace_.ops[index];
        const std::string_view own = ranks_[trace_.process_of(op)];
        std::string_view name = trace_.name_of(index);
        const std::string_view verb = take_word(name);
        const std::string_view second = take_word(name);
        if (second.starts_with('#') && op.end_ns > op.return_ns) {
            collectives_[{verb, second}].push_back(index);
            return;
        }
        const std::string_view peer = take_word(name);
        if (take_word(name) != "tag") {
            return;
        }
        const std::string_view tag = take_word(name);
        if (verb == "send" && second == "to") {
            channels_[{own, peer, tag}].sends.push_back(index);
        } else if ((verb == "await" || verb == "receive") && second == "from") {
            // A receive that follows an await only copies what that has waited for.
            Channel& channel = channels_[{peer, own, tag}];
            if (!std::exchange(channel.awaited, verb == "await") || verb == "await") {
                channel.receives.push_back(index);
            }
        }
    }

    std::vector<Message> finish() {
        for (const auto& [key, channel] : channels_) {
            for (std::size_t at = 0; at < std::min(channel.sends.size(), channel.receives.size()); ++at) {
                const Index send = channel.sends[at];
                const Index receive = channel.receives[at];
                ++trace_.messages;
                if (!add_if_waiting(receive, send) && !add_if_waiting(send, receive) &&
                    trace_.ops[send].end_ns <= trace_.ops[receive].start_ns) {
                    messages_.push_back({send, receive});
                }
            }
        }
        for (const auto& [key, ops] : collectives_) {
            const Index last = std::ranges::max(ops, {}, [&](Index op) { return trace_.ops[op].start_ns; });
            ++trace_.messages;
            for (const Index op : ops) {
                if (trace_.process_of(trace_.ops[op]) != trace_.process_of(trace_.ops[last])) {
                    add_if_waiting(op, last);
                }
            }
        }
        return std::move(messages_);
    }

private:
    struct Channel {
        std::vector<Index> sends;
        std::vector<Index> receives;
        bool awaited = false;
    };

    bool add_if_waiting(Index waiter, Index awaited) {
        Op& op = trace_.ops[waiter];
        const Op& other = trace_.ops[awaited];
        if (other.start_ns < op.start_ns || other.start_ns >= op.end_ns) {
            return false;
        }
        op.tail_ns = std::clamp(other.end_ns, op.tail_ns, op.end_ns);
        messages_.push_back({awaited, waiter});
        return true;
    }

    Trace& trace_;
    std::vector<std::string> ranks_;                                                                // By process.
    std::map<std::tuple<std::string_view, std::string_view, std::string_view>, Channel> channels_;  // From, to, tag.
    std::map<std::pair<std::string_view, std::string_view>, std::vector<Index>> collectives_;
    std::vector<Message> messages_;
};

}  // namespace

std::vector<Message> match_messages(Trace& trace, const std::vector<Index>& pushes) {
    if (trace.processes.size() < 2 || std::ranges::count(trace.processes, -1, &Process::rank) > 0) {
        return {};
    }
    Matcher matcher{trace};
    for (const Index op : pushes) {
        matcher.add(op);
    }
    return matcher.finish();
}

}  // namespace rwflow::report
