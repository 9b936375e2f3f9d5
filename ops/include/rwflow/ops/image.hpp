// Pictures with bounding boxes: one step at a time, or all steps fused in a loader (docs/reference/loading.md).
//
//     rwflow::ops::Image small = resize(mirror(rwflow::ops::read_jpeg("cat.jpg")), {320, 240});
//     rwflow::ops::Loader loader{storage, rwflow::ops::jpeg_folder("pets", {.min_crop_area = 0.3F, .mirror = 0.5F}),
//                                {.batch_size = 32}};
//
// The functions run on the calling thread, and any number of threads may call them. They refuse a bad size, option
// or `Image` with `std::invalid_argument`.
#pragma once

#include <array>
#include <rwflow/ops/loader.hpp>

namespace rwflow::ops {

struct Size {
    int width = 0;
    int height = 0;
    friend bool operator==(const Size&, const Size&) = default;
};

/// Whole pixels.
struct Rect {
    int left = 0;
    int top = 0;
    int width = 0;
    int height = 0;
    friend bool operator==(const Rect&, const Rect&) = default;
};

/// Edges, in pixels: the box around the first pixel is {0, 0, 1, 1}.
struct Box {
    float left = 0;
    float top = 0;
    float right = 0;
    float bottom = 0;
    std::int32_t label = 0;
    friend bool operator==(const Box&, const Box&) = default;
};

/// Red, green and blue, on the scale from 0 to 255.
using Rgb = std::array<float, 3>;

struct Image {
    int width = 0;
    int height = 0;
    /// Red, green and blue for each pixel, row after row.
    std::vector<std::uint8_t> pixels{};
    std::vector<Box> boxes{};
};

/// A file is not a picture that can be decoded.
class RWFLOW_API ImageError : public std::invalid_argument {
public:
    using std::invalid_argument::invalid_argument;
};

/// Fields are only ever appended.
struct JpegOptions {
    /// Turns the picture as its EXIF orientation says. Sizes and boxes then refer to the turned one.
    bool upright = true;
    /// A larger picture is refused by its header.
    std::size_t max_pixels = 120'000'000;
};

/// Takes grey, RGB and CMYK files, progressive ones too, and PNG files, whose transparency it ignores.
/// @throws ImageError  if the file is truncated, damaged, too large or in another format. `read_jpeg` names the file.
[[nodiscard]] RWFLOW_API Image decode_jpeg(std::span<const std::byte> file, const JpegOptions& options = {});
[[nodiscard]] RWFLOW_API Image read_jpeg(const std::string& path, const JpegOptions& options = {});
[[nodiscard]] RWFLOW_API std::vector<std::byte> encode_jpeg(const Image& image, int quality = 90);

/// Bilinear, with a filter that widens to cover what it shrinks.
[[nodiscard]] RWFLOW_API Image resize(const Image& image, Size size);
/// Clips the boxes, and drops those of which nothing remains, or less than the share `min_visible`.
[[nodiscard]] RWFLOW_API Image crop(const Image& image, const Rect& region, float min_visible = 0);
/// Swaps left and right.
[[nodiscard]] RWFLOW_API Image mirror(const Image& image);
/// Puts the picture at `left` and `top` on a canvas of the colour `fill`.
[[nodiscard]] RWFLOW_API Image pad(const Image& image, Size canvas, int left, int top, const Rgb& fill = {});

/// Colour steps, in their order. The defaults change nothing. Fields are only ever appended.
struct ColourChange {
    /// Each scales the distance: from black, from the picture's mean grey, and from the pixel's own grey.
    float brightness = 1;
    float contrast = 1;
    float saturation = 1;
    /// In turns, from red towards green. It keeps each pixel's grey.
    float hue = 0;
    /// How far to move along each principal component of ImageNet's colours, in units of its eigenvalue.
    std::array<float, 3> lighting{};
    bool grey = false;
};

/// The steps are composed into one matrix, so values are clamped only once, at the end.
[[nodiscard]] RWFLOW_API Image recolour(const Image& image, const ColourChange& change);
/// `(value - mean) / deviation`, as three planes of rows.
[[nodiscard]] RWFLOW_API std::vector<float> subtract_mean(const Image& image, const Rgb& mean,
                                                          const Rgb& deviation = {1, 1, 1});

/// The defaults only resize. Fields are only ever appended.
struct AugmentOptions {
    Size size{224, 224};

    /// How often the picture is first put on a canvas whose sides are up to `max_pad` times its own.
    float pad = 0;
    float max_pad = 2;
    Rgb fill{124, 116, 104};
    /// Below 1, a crop takes at least this share of the canvas. Its aspect ratio is that of `size`, times or
    /// divided by up to `max_aspect`.
    float min_crop_area = 1;
    float max_aspect = 4.0F / 3;
    /// As for `crop`. If there are boxes, a crop keeps at least one.
    float min_visible = 0.3F;
    /// How often it is mirrored.
    float mirror = 0;

    /// The most by which each field of the `ColourChange` departs from its default.
    float brightness = 0;
    float contrast = 0;
    float saturation = 0;
    float hue = 0;
    /// The standard deviation of each step of `ColourChange::lighting`. 0.1 is usual.
    float lighting = 0;
    /// How often it is turned grey.
    float grey = 0;

    Rgb mean{};
    Rgb deviation{1, 1, 1};
    /// How the file is decoded.
    JpegOptions jpeg{};
};

/// The random choices for one sample, in the order of their steps.
struct Augmentation {
    Rect crop{};
    /// The crop is resized to this part of the result. The rest is padding.
    Rect place{};
    bool mirror = false;
    ColourChange colour{};
};

[[nodiscard]] RWFLOW_API Augmentation draw_augmentation(const AugmentOptions& options, const SampleKey& key,
                                                        Size picture, std::span<const Box> boxes = {});

/// Decodes, crops, resizes, mirrors, recolours, pads and subtracts the mean, all in one pass. It takes and returns
/// boxes in pixels, and fills `out` with three planes of `options.size`.
/// @throws ImageError  as `decode_jpeg`, but not for damage to a JPEG file below the crop, which changes no result.
RWFLOW_API std::vector<Box> augment(std::span<const std::byte> file, std::span<const Box> boxes,
                                    const AugmentOptions& options, const SampleKey& key, std::span<float> out);

/// The pictures in a folder and below, augmented. The fields are "images", `float32` of (3, height, width), and
/// "labels", one `int32`: which of the folder's subfolders, its classes, the file is under, or -1.
/// A picture that is neither JPEG nor PNG is a corrupt sample.
///
/// With `max_boxes` above 0 there is a third, "boxes": `float32` of (max_boxes, 5), with left, top, right, bottom
/// and label, and -1 in the unused rows. They come from YOLO's text files.
/// @throws std::invalid_argument  if the folder cannot be listed or has no picture, or if boxes would be lost.
[[nodiscard]] RWFLOW_API Dataset jpeg_folder(const std::string& folder, const AugmentOptions& options,
                                             std::size_t max_boxes = 0);

}  // namespace rwflow::ops
