// Data sets from IDX files.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <rwflow/ops/loader.hpp>

#include "engine/base/text.hpp"
#include "ops/io/file_names.hpp"
#include "ops/io/input_stream.hpp"
#include "ops/loader/idx_file.hpp"
#include "ops/loader/widen.hpp"

namespace rwflow::ops {
namespace {

using detail::IdxFile;
using detail::quote;
using detail::unreadable;

constexpr int max_label = 999'999;
constexpr std::size_t line_bytes = 64;
// Further on in a sample, the processor prefetches by itself.
constexpr std::size_t max_expected_bytes = 1024;
// About 50 microseconds of work.
constexpr std::size_t values_per_operation = std::size_t{1} << 18;

std::vector<std::int32_t> read_labels(const std::string& path, std::size_t max_bytes) {
    const IdxFile file{path, max_bytes};
    const std::vector<std::size_t>& extents = file.extents();
    if (std::any_of(extents.begin() + 1, extents.end(), [](std::size_t extent) { return extent != 1; })) {
        throw std::invalid_argument{unreadable(path) + "labels are one number each, but its shape is " +
                                    to_string(Shape{extents}) + ". Are these the images?"};
    }
    std::vector<std::int32_t> labels(extents[0]);
    for (std::size_t index = 0; index < labels.size(); ++index) {
        const double label = file.value(index);
        if (!(label >= 0 && label <= max_label && label == std::floor(label))) {
            throw std::invalid_argument{unreadable(path) + "the label of sample " + std::to_string(index) +
                                        " is not a whole number from 0 to " + std::to_string(max_label)};
        }
        labels[index] = static_cast<std::int32_t>(label);
    }
    return labels;
}

struct Contents {
    IdxFile images;
    std::vector<std::int32_t> labels;
};

/// "Train-Images.idx3-ubyte.gz" is "train-images-idx3-ubyte".
std::string plain_name(const std::filesystem::path& path) {
    std::string name = detail::lower_case(detail::unpacked_name(path).string());
    std::ranges::replace_if(
        name, [](char letter) { return letter == '.' || letter == '_'; }, '-');
    return name.ends_with("-gz") ? name.substr(0, name.size() - 3) : name;
}

std::string find_file(const std::string& folder, Split split, const std::string& kind) {
    const std::string usual = split == Split::train ? "train" : "t10k";
    const auto wanted = [&](const std::string& name) {
        const auto has = [&](const std::string& part) {
            return ('-' + name).find('-' + part + '-' + kind + "-idx") != std::string::npos;
        };
        return (has(usual) || (split == Split::test && has("test"))) &&
               name.find('-', name.rfind("-idx") + 1) == name.rfind('-');
    };
    std::map<std::string, std::string> found;
    std::string advice;
    std::error_code error;
    for (std::filesystem::directory_iterator entry{folder, error}, end; !error && entry != end;
         entry.increment(error)) {
        std::error_code ignored;
        const std::string name = plain_name(entry->path());
        if (!detail::is_clutter(entry->path()) && wanted(name) && !entry->is_directory(ignored)) {
            // Of a file and its packed twin, the plain one, which has the shorter name.
            std::string& best = found[name];
            const std::string path = entry->path().string();
            if (best.empty() || std::pair{path.size(), path} < std::pair{best.size(), best}) {
                best = path;
            }
        } else if (detail::is_named(entry->path().extension(), {".zip", ".tar", ".tgz", ".7z"}) ||
                   entry->path().stem().extension() == ".tar") {
            advice = ". If it is in " + quote(entry->path().string()) + ", unpack that.";
        }
    }
    if (error) {
        throw std::invalid_argument{unreadable(folder) + error.message() + ". Give a folder of IDX files" +
                                    (error == std::errc::not_a_directory ? ", and unpack an archive first." : ".")};
    }
    if (found.empty()) {
        throw std::invalid_argument{unreadable(folder) + "it has no file such as " + usual + '-' + kind +
                                    (kind == "images" ? "-idx3" : "-idx1") + "-ubyte, gzipped or not" + advice};
    }
    if (found.size() > 1) {
        throw std::invalid_argument{unreadable(folder) + "both " + quote(found.begin()->second) + " and " +
                                    quote(found.rbegin()->second) + " could be the " + kind +
                                    ". Give each data set a folder of its own."};
    }
    return found.begin()->second;
}

}  // namespace

Dataset idx_files(const std::string& images, const std::string& labels, const IdxOptions& options) {
    const auto contents = std::make_shared<const Contents>(
        Contents{IdxFile{images, options.max_bytes}, read_labels(labels, options.max_bytes)});
    const std::vector<std::size_t>& extents = contents->images.extents();
    if (extents[0] != contents->labels.size()) {
        throw std::invalid_argument{unreadable(labels) + "it has " + std::to_string(contents->labels.size()) +
                                    " labels, and " + quote(images) + " has " + std::to_string(extents[0]) +
                                    " images. Give two files of the same split."};
    }
    const Shape shape{std::span{extents}.subspan(1)};
    const std::size_t size = shape.size();
    const std::uint8_t* bytes = contents->images.bytes();

    Dataset dataset{.name = images,
                    .size = extents[0],
                    .fields = {{"images", DType::float32, shape}, {"labels", DType::int32, {}}},
                    .grain = 1 + values_per_operation / size,
                    .sets_every_element = true};
    for (std::int32_t label = 0, last = std::ranges::max(contents->labels); label <= last; ++label) {
        dataset.classes.push_back(std::to_string(label));
    }
    dataset.read = [contents, bytes, size, options](const Sample& sample) {
        const std::size_t index = sample.key().index;
        const std::span<float> out = sample.field<float>(0);
        if (bytes != nullptr) {
            detail::widen(bytes + index * size, options.scale, options.offset, out);
        } else {
            for (std::size_t at = 0; at < size; ++at) {
                out[at] = static_cast<float>(contents->images.value(index * size + at));
            }
        }
        sample.field<std::int32_t>(1)[0] = contents->labels[index];
    };
    if (bytes != nullptr) {
        dataset.expect = [contents, bytes, size](std::size_t index) {
            for (std::size_t at = 0; at < std::min(size, max_expected_bytes); at += line_bytes) {
                __builtin_prefetch(bytes + index * size + at);
            }
            __builtin_prefetch(bytes + index * size + size - 1);
            __builtin_prefetch(&contents->labels[index]);
        };
    }
    return dataset;
}

Dataset idx_folder(const std::string& folder, Split split, const IdxOptions& options) {
    const std::string images = find_file(folder, split, "images");
    return idx_files(images, find_file(folder, split, "labels"), options);
}

}  // namespace rwflow::ops
