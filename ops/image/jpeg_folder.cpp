// A data set from a folder of JPEG files.
#include <algorithm>

#include "ops/image/augment.hpp"
#include "ops/image/box_file.hpp"
#include "ops/image/box_rows.hpp"
#include "ops/image/checks.hpp"
#include "ops/image/picture_file.hpp"
#include "ops/loader/file_names.hpp"

namespace rwflow::ops {
namespace {

namespace fs = std::filesystem;

struct Picture {
    std::string path;
    std::int32_t label;
};

/// In the byte order of their names, which no locale or file system changes.
std::vector<fs::directory_entry> entries(const fs::path& folder) {
    std::vector<fs::directory_entry> found;
    std::error_code error;
    for (fs::directory_iterator entry{folder, error}, end; !error && entry != end; entry.increment(error)) {
        if (!detail::is_hidden(entry->path())) {
            found.push_back(*entry);
        }
    }
    if (error) {
        throw std::invalid_argument{detail::unreadable(folder.string()) + error.message() +
                                    ". Give a folder of JPEG files."};
    }
    std::ranges::sort(
        found, {}, [](const fs::directory_entry& entry) -> const auto& { return entry.path().native(); });
    return found;
}

class Listing {
public:
    explicit Listing(const std::string& folder) { add(folder, -1); }

    std::vector<Picture> pictures;
    std::vector<std::string> classes;

private:
    void add(const fs::path& folder, std::int32_t label) {
        std::error_code ignored;
        const auto same = [&](const fs::path& other) { return fs::equivalent(folder, other, ignored); };
        if (std::ranges::any_of(ancestors_, same)) {
            return;  // A link that leads back up.
        }
        ancestors_.push_back(folder);
        for (const fs::directory_entry& entry : entries(folder)) {
            if (entry.is_directory(ignored)) {
                const bool is_class = ancestors_.size() == 1;
                if (is_class) {
                    classes.push_back(entry.path().filename().string());
                }
                add(entry.path(), is_class ? static_cast<std::int32_t>(classes.size() - 1) : label);
            } else if (detail::named_as_jpeg(entry.path()) && !entry.is_other(ignored)) {  // A pipe would never end.
                pictures.push_back({entry.path().string(), label});
            }
        }
        ancestors_.pop_back();
    }

    std::vector<fs::path> ancestors_;
};

void load(const Picture& picture, const AugmentOptions& options, std::size_t max_boxes, const Sample& sample) {
    std::vector<Box> boxes = max_boxes > 0 ? detail::read_boxes(picture.path, max_boxes) : std::vector<Box>{};
    detail::with_picture_file(picture.path, [&](std::span<const std::byte> file) {
        detail::JpegDecoder decoder{file, options.jpeg};
        const auto width = static_cast<float>(decoder.size().width);
        const auto height = static_cast<float>(decoder.size().height);
        for (Box& box : boxes) {
            box = {box.left * width, box.top * height, box.right * width, box.bottom * height, box.label};
        }
        boxes = augment_decoded(decoder, boxes, options, sample.key(), sample.field<float>(0));
    });
    sample.field<std::int32_t>(1)[0] = picture.label;
    if (max_boxes > 0) {
        detail::write_box_rows(boxes, sample.field<float>(2));
    }
}

}  // namespace

Dataset jpeg_folder(const std::string& folder, const AugmentOptions& options, std::size_t max_boxes) {
    detail::check_options(options);
    const auto listing = std::make_shared<const Listing>(folder);
    if (listing->pictures.empty()) {
        throw std::invalid_argument{detail::unreadable(folder) +
                                    "no file in it or below is named *.jpg or *.jpeg. Give a folder of JPEG files."};
    }
    const auto read = [listing, options, max_boxes](const Sample& sample) {
        load(listing->pictures[sample.key().index], options, max_boxes, sample);
    };
    return {folder, listing->pictures.size(), detail::picture_fields(options.size, max_boxes), read, listing->classes};
}

}  // namespace rwflow::ops
