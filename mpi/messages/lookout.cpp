#include "mpi/messages/lookout.hpp"

#include <algorithm>

namespace rwflow::detail::net {
namespace {

void put_report(std::string& out, const Report& report) {
    put(out, report.rank);
    put(out, report.stance);
    put(out, report.records);
    put_text(out, report.wish);
    put(out, report.links.size());
    for (const Link& link : report.links) {
        put(out, link);
    }
}

// By rank.
std::vector<Report> take_reports(std::string_view in) {
    std::vector<Report> reports;
    while (!in.empty()) {
        Report& report = reports.emplace_back(
            Report{take<std::int32_t>(in), take<Stance>(in), take<std::uint64_t>(in), std::string{take_text(in)}, {}});
        report.links.resize(take<std::size_t>(in));
        std::ranges::generate(report.links, [&] { return take<Link>(in); });
    }
    std::ranges::sort(reports, {}, &Report::rank);
    return reports;
}

const Report* report_of(const std::vector<Report>& reports, int rank) {
    const auto found = std::ranges::lower_bound(reports, rank, {}, &Report::rank);
    return found != reports.end() && found->rank == rank ? &*found : nullptr;
}

bool has_record_under_way(const std::vector<Report>& reports) {
    return std::ranges::any_of(reports, [&](const Report& sender) {
        return std::ranges::any_of(sender.links, [&](const Link& link) {
            const Report* other = report_of(reports, link.peer);
            if (other == nullptr) {
                return false;
            }
            const auto found = std::ranges::lower_bound(other->links, sender.rank, {}, &Link::peer);
            const Link back = found != other->links.end() && found->peer == sender.rank ? *found : Link{};
            return link.sent != back.received || link.received != back.sent;
        });
    });
}

std::string describe_cycle(const std::vector<Report>& reports) {
    constexpr std::size_t most_listed = 8;
    std::string text = "the ranks wait for each other, and none can go on:";
    for (const Report& report : std::span{reports}.first(std::min(reports.size(), most_listed))) {
        text += " rank " + std::to_string(report.rank) + " waits for " + report.wish + ';';
    }
    text.back() = '.';
    if (reports.size() > most_listed) {
        text += " So do " + std::to_string(reports.size() - most_listed) + " more.";
    }
    return text + " One of them must send before it waits, and from a buffer that does not depend on its receive.";
}

}  // namespace

void Lookout::look(Clock::time_point now, bool moves, bool waits) {
    if (moves || !waits || counted_ != records_.counted()) {
        next_probe_ = now + tuning::standstill_time;
    }
    if (moves || counted_ != records_.counted()) {
        counted_ = records_.counted();
        quiet_since_ = now;
        surveyed_ = Stance::moving;
    }
    if (now >= next_probe_) {
        next_probe_ = never;
        pass_on(own_, {});
    }
}

std::optional<Report> Lookout::report() {
    const auto now = Clock::now();
    if (counted_ != records_.counted() || now - quiet_since_ < tuning::standstill_time / 2) {
        return std::nullopt;
    }
    // Many ranks may be asking, and a survey of a long backlog holds up the pusher. An old one does no harm: only a
    // record ends `hopeless`, and the other stances lead at most to a needless copy.
    if (now >= next_survey_) {
        surveyed_ = subject_.stance();
        next_survey_ = now + tuning::survey_spacing * (Clock::now() - now);
    }
    Report own{own_, surveyed_, counted_, {}, {}};
    if (own.stance == Stance::moving) {
        return std::nullopt;
    }
    if (now - quiet_since_ < tuning::cycle_patience) {
        own.stance = std::min(own.stance, Stance::blocked);
    }
    own.links.reserve(size_);
    for (int peer = 0; peer < size_; ++peer) {
        own.links.push_back({.peer = peer, .sent = records_.sent(peer), .received = records_.received(peer)});
    }
    subject_.describe(own);
    std::erase_if(own.links, [](const Link& link) { return !link.awaited && link.sent + link.received == 0; });
    return own;
}

// A probe's `key.index` is its origin. One that goes back there is empty.
void Lookout::pass_on(int origin, std::string_view probe) {
    if (const std::optional<Report> own = report()) {
        std::string longer{probe};
        put_report(longer, *own);
        const std::vector<Report> reports = take_reports(longer);
        for (const Report& each : reports) {
            for (const Link& link : each.links) {
                if (link.awaited && report_of(reports, link.peer) == nullptr) {
                    records_.write({Record::Type::probe, {link.peer, 0, static_cast<std::uint64_t>(origin)}}, longer);
                    return;
                }
            }
        }
        judge(reports);
    }
    const Record back{Record::Type::probe, {origin}};
    origin == own_ ? read(back, {}) : records_.write(back);
}

void Lookout::judge(const std::vector<Report>& reports) {
    if (has_record_under_way(reports)) {
        return;
    }
    const Stance least = std::ranges::min_element(reports, {}, &Report::stance)->stance;
    // A pusher that is not blocked may be about to push the receive.
    const bool only_for_now = least < Stance::blocked;
    bool relieved = false;
    for (const Report& report : reports) {
        std::string senders;
        for (const Link& link : report.links) {
            if ((only_for_now ? link.offers_for_now : link.offers_any) && report_of(reports, link.peer) != nullptr) {
                put(senders, link.peer);
            }
        }
        if (!senders.empty()) {
            records_.write({Record::Type::take_in, {report.rank, only_for_now ? 1 : 0, report.records}}, senders);
            relieved = true;
        }
    }
    if (!relieved && least == Stance::hopeless) {
        subject_.break_off(describe_cycle(reports));
    }
}

void Lookout::read(const Record& record, std::string_view body) {
    if (record.type == Record::Type::take_in) {
        if (record.key.index == records_.counted()) {  // Several probes may find one standstill.
            std::vector<int> senders(body.size() / sizeof(std::int32_t));
            std::ranges::generate(senders, [&] { return take<std::int32_t>(body); });
            subject_.take_in(record.key.channel != 0, senders);
        }
    } else if (!body.empty()) {
        pass_on(static_cast<int>(record.key.index), body);
    } else {
        const auto now = Clock::now();
        next_probe_ = now + std::clamp<Clock::duration>((now - quiet_since_) / 2, tuning::standstill_time,
                                                        tuning::longest_probe_pause);
    }
}

}  // namespace rwflow::detail::net
