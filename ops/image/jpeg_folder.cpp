// A data set from a folder of pictures.
#include "ops/image/augment.hpp"
#include "ops/image/box_file.hpp"
#include "ops/image/box_rows.hpp"
#include "ops/image/box_search.hpp"
#include "ops/image/checks.hpp"
#include "ops/image/picture_file.hpp"

namespace rwflow::ops {
namespace {

void load(const detail::ListedPicture& picture, const AugmentOptions& options, std::size_t max_boxes,
          const Sample& sample) {
    std::vector<Box> boxes =
        picture.box_file.empty() ? std::vector<Box>{} : detail::read_boxes(picture.box_file, max_boxes);
    detail::with_picture_file(picture.path, [&](std::span<const std::byte> file) {
        const std::unique_ptr<detail::PictureDecoder> decoder = detail::open_picture(file, options.jpeg);
        const auto width = static_cast<float>(decoder->size().width);
        const auto height = static_cast<float>(decoder->size().height);
        for (Box& box : boxes) {
            box = {box.left * width, box.top * height, box.right * width, box.bottom * height, box.label};
        }
        boxes = augment_decoded(*decoder, boxes, options, sample.key(), sample.field<float>(0));
    });
    sample.field<std::int32_t>(1)[0] = picture.label;
    if (max_boxes > 0) {
        detail::write_box_rows(boxes, sample.field<float>(2));
    }
}

}  // namespace

Dataset jpeg_folder(const std::string& folder, const AugmentOptions& options, std::size_t max_boxes) {
    detail::check_options(options);
    detail::PictureListing listing = detail::list_pictures(folder);
    if (max_boxes > 0) {
        detail::find_box_files(folder, listing);
    }
    const auto pictures = std::make_shared<const std::vector<detail::ListedPicture>>(std::move(listing.pictures));
    return {.name = folder,
            .size = pictures->size(),
            .fields = detail::picture_fields(options.size, max_boxes),
            .read = [pictures, options, max_boxes](
                        const Sample& sample) { load((*pictures)[sample.key().index], options, max_boxes, sample); },
            .classes = std::move(listing.classes),
            .warnings = std::move(listing.warnings),
            .sets_every_element = true};
}

}  // namespace rwflow::ops
