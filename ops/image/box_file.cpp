#include "ops/image/box_file.hpp"

#include <regex.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <new>

#include "engine/base/text.hpp"
#include "ops/io/file_names.hpp"
#include "ops/io/text_file.hpp"

namespace rwflow::detail {
namespace {

constexpr std::size_t max_file_bytes = std::size_t{16} << 20;
constexpr std::string_view blanks = " \t";
// Labels are stored as floats, which are exact up to here.
constexpr float max_label = 1 << 24;
// Tools round, and let a box hang over the edge a little.
constexpr float max_share = 1.01F;

std::optional<ops::Box> parse_box(std::string_view line) {
    std::array<float, 5> numbers{};
    for (float& number : numbers) {
        line.remove_prefix(std::min(line.find_first_not_of(blanks), line.size()));
        const std::string_view word = line.substr(0, line.find_first_of(blanks));
        const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
        const float most = &number == numbers.data() ? max_label : max_share;
        if (error != std::errc{} || end != word.data() + word.size() || !(number >= 0 && number <= most)) {
            return std::nullopt;
        }
        line.remove_prefix(word.size());
    }
    const auto [label, x, y, width, height] = numbers;
    if (label != std::floor(label) || line.find_first_not_of(blanks) != std::string_view::npos) {
        return std::nullopt;
    }
    return ops::Box{x - width / 2, y - height / 2, x + width / 2, y + height / 2, static_cast<std::int32_t>(label)};
}

}  // namespace

std::vector<ops::Box> read_boxes(const std::string& path, std::size_t max_boxes) {
    const std::string content = read_text_file(path, max_file_bytes);
    std::vector<ops::Box> boxes;
    std::string_view text = content;
    for (std::size_t number = 1; !text.empty(); ++number) {
        const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
        text.remove_prefix(line.size());
        text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));
        if (line.find_first_not_of(blanks) == std::string_view::npos) {
            continue;
        }
        const std::optional<ops::Box> box = parse_box(line);
        if (!box) {
            throw std::invalid_argument{unreadable(path) + "line " + std::to_string(number) + " is " + quote(line) +
                                        ". Give a whole label, then the centre's x and y, the width and the height, "
                                        "each from 0 to 1, with spaces between."};
        }
        if (boxes.size() == max_boxes) {
            throw std::invalid_argument{unreadable(path) + "it has more than " + std::to_string(max_boxes) +
                                        " boxes. Raise max_boxes."};
        }
        boxes.push_back(*box);
    }
    return boxes;
}

bool looks_like_boxes(const std::string& path) {
    constexpr std::size_t line_bytes = 512;
    const std::string start = read_text_start(path, line_bytes);
    regex_t pattern;
    if (regcomp(&pattern, "^[ \t\r\n]*([^\r\n]*[ \t,;])?([-+0-9.eE]+[ \t,;]+){3}[-+0-9.]", REG_EXTENDED | REG_NOSUB) !=
        0) {
        throw std::bad_alloc{};
    }
    const bool found = regexec(&pattern, start.c_str(), 0, nullptr, 0) == 0;
    regfree(&pattern);
    return found;
}

const char* other_box_format(const std::string& path) {
    struct Format {
        const char* mark;
        const char* name;
    };
    const std::string start = lower_case(read_text_start(path, std::size_t{16} << 10));
    for (const auto& [mark, name] : std::initializer_list<Format>{{"<bndbox", "Pascal VOC's XML"},
                                                                  {"<annotations", "CVAT's XML"},
                                                                  {R"("shapes")", "LabelMe's JSON"},
                                                                  {R"("rectanglelabels")", "Label Studio's JSON"},
                                                                  {R"("shape_attributes")", "VIA's JSON"},
                                                                  {R"("supercategory")", "COCO's JSON"},
                                                                  {R"("coco_url")", "COCO's JSON"},
                                                                  {R"("annotations")", "JSON"},
                                                                  {R"("box2d")", "JSON"}}) {
        if (start.find(mark) != std::string::npos) {
            return name;
        }
    }
    const auto has = [&](const char* mark) { return start.find(mark) != std::string::npos; };
    if (has(R"("images")") && has(R"("file_name")")) {
        return "COCO's JSON";
    }
    return has("bbox") || has("xmin") || has("x_min") ? "named fields" : nullptr;
}

}  // namespace rwflow::detail
