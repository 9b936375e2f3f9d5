// Fills page.html. The data is one block of base64, which `decode` in page.js reads in the same order.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <string_view>
#include <utility>

#include "tools/commands/report/output.hpp"
#include "tools/commands/report/page_files.hpp"

namespace rwflow::report {
namespace {

class Block {
public:
    void add(std::uint64_t value) {
        for (; value >= 0x80; value >>= 7U) {
            bytes_ += static_cast<char>(value | 0x80U);
        }
        bytes_ += static_cast<char>(value);
    }
    /// `none` becomes 0.
    void add_optional(Index index) { add(static_cast<Index>(index + 1)); }
    void add_amount(double value) { add(static_cast<std::uint64_t>(std::clamp(value, 0.0, 0x1p53))); }
    void add_signed(double value) { add_amount(2 * std::abs(value) + (value < 0 ? 1 : 0)); }
    void add_text(std::string_view text) {
        add(text.size());
        bytes_ += text;
    }
    /// Printable text has no line break.
    template <class List, class Text>
    void add_lines(const List& list, Text text_of) {
        std::string lines;
        for (const auto& element : list) {
            lines.append(std::invoke(text_of, element)).append(1, '\n');
        }
        add_text(lines);
    }

    [[nodiscard]] std::string base64() const {
        constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        const auto byte = [&](std::size_t at) {
            return at < bytes_.size() ? static_cast<unsigned char>(bytes_[at]) : 0U;
        };
        std::string text((bytes_.size() + 2) / 3 * 4, '\0');  // Zeros fill the last group.
        for (std::size_t in = 0, out = 0; in < bytes_.size(); in += 3) {
            const unsigned group = byte(in) << 16U | byte(in + 1) << 8U | byte(in + 2);
            for (const unsigned shift : {18U, 12U, 6U, 0U}) {
                text[out++] = digits[group >> shift & 63U];
            }
        }
        return text;
    }

private:
    std::string bytes_;
};

void add_names(const Report& report, Block& block) {
    const Trace& trace = report.trace;
    block.add_lines(trace.sites, &Site::name);
    block.add_lines(trace.locations, std::identity{});
    block.add_lines(trace.variables, std::identity{});
    block.add_lines(trace.texts, std::identity{});
    block.add_lines(trace.resources, &CountedResource::name);
    for (Index site = 0; site < trace.sites.size(); ++site) {
        block.add(trace.sites[site].location);
        block.add(report.analysis.kinds.of_site[site]);
    }
}

void add_ops(const Report& report, Block& block) {
    const Trace& trace = report.trace;
    std::vector<bool> critical(trace.ops.size());
    for (const Index op : report.analysis.path.ops) {
        critical[op] = true;
    }
    block.add(trace.uses.size());
    double last_ns = trace.start_ns;
    for (Index index = 0; index < trace.ops.size(); ++index) {
        const Op& op = trace.ops[index];
        const bool unusual = op.end_ns != op.return_ns || op.body_ns != op.return_ns - op.start_ns ||
                             op.stream != none || op.error != none || op.hold != Hold::none;
        block.add(static_cast<unsigned>(op.status) | static_cast<unsigned>(op.hold) << 2U |
                  (critical[index] ? 16U : 0U) | (op.on_core ? 32U : 0U) | (unusual ? 64U : 0U));
        block.add_signed(op.start_ns - std::exchange(last_ns, op.start_ns));
        block.add_amount(op.return_ns - op.start_ns);
        block.add_amount(op.start_ns - op.ready_ns);
        block.add_amount(op.ready_ns - op.push_ns);
        block.add(op.site);
        block.add(op.track);
        block.add_optional(op.pusher);
        if (unusual) {
            block.add_amount(op.cost_ns());
            block.add_amount(op.tail_ns - op.start_ns);
            block.add_amount(op.end_ns - op.start_ns);
            block.add_optional(op.stream);
            block.add_optional(op.error);
            block.add_optional(op.held_resource);
        }
        block.add(op.uses.count);
        for (const Use& use : op.uses.of(trace.uses)) {
            block.add(std::uint64_t{use.variable} * 4 + static_cast<unsigned>(use.mode));
        }
        block.add(trace.edges_into[index].count);
        for (const Edge& edge : trace.predecessors(index)) {
            block.add(index - edge.from);
            block.add_optional(edge.variable);
        }
    }
}

void add_spans_and_samples(const Trace& trace, Block& block) {
    double last_ns = trace.start_ns;
    const auto is_drawn = [](const Span& span) { return span.kind != Event::awaits; };
    block.add(static_cast<std::size_t>(std::ranges::count_if(trace.spans, is_drawn)));
    for (const Span& span : trace.spans) {
        if (!is_drawn(span)) {
            continue;
        }
        const bool is_work = span.kind == Event::loop || span.kind == Event::resumed;
        block.add_signed(span.start_ns - std::exchange(last_ns, span.start_ns));
        block.add_amount(span.end_ns - span.start_ns);
        block.add(span.track);
        block.add(static_cast<unsigned>(span.kind));
        block.add_optional(span.kind == Event::copy ? span.text : is_work ? span.op : span.variable);
        block.add_amount(span.size_bytes);
    }
    for (const Track& track : trace.tracks) {
        last_ns = trace.start_ns;
        block.add(track.samples.size());
        for (const Sample& sample : track.samples) {
            block.add_signed(sample.time_ns - std::exchange(last_ns, sample.time_ns));
            block.add_amount(sample.value);
        }
    }
    last_ns = trace.start_ns;
    block.add(trace.switches.size());
    for (const Switch& each : trace.switches) {
        block.add_amount(2 * (each.time_ns - std::exchange(last_ns, each.time_ns)) + (each.change > 0 ? 1 : 0));
    }
}

}  // namespace

void write_page(const Report& report, std::ostream& out) {
    Block block;
    block.add_text(page_json(report));
    add_names(report, block);
    add_ops(report, block);
    add_spans_and_samples(report.trace, block);

    const std::string data = block.base64();
    std::string_view rest = page_html;
    for (const auto& [mark, text] : std::array<std::pair<std::string_view, std::string_view>, 3>{
             {{"{{style}}", page_css}, {"{{data}}", data}, {"{{script}}", page_js}}}) {
        const std::size_t at = rest.find(mark);
        out << rest.substr(0, at) << text;
        rest.remove_prefix(at + mark.size());
    }
    out << rest;
}

}  // namespace rwflow::report
