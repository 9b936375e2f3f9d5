#include "tools/commands/augment/contact_sheet.hpp"

#include <cerrno>
#include <cmath>
#include <fstream>
#include <system_error>

#include "engine/base/text.hpp"
#include "ops/image/box_rows.hpp"

namespace rwflow::augment {
namespace {

constexpr int max_columns = 5;
constexpr int max_tiles = 20;
constexpr int max_tile_width = 320;
constexpr int gap_pixels = 6;
constexpr int frame_pixels = 2;
constexpr std::array<std::array<std::uint8_t, 3>, 4> frame_colours{
    {{255, 255, 255}, {0, 0, 0}, {0, 255, 255}, {255, 0, 255}}};

ops::Image restored(std::span<const float> planes, const ops::AugmentOptions& options) {
    ops::Image image{options.size.width, options.size.height, std::vector<std::uint8_t>(planes.size())};
    const std::size_t area = planes.size() / 3;
    for (std::size_t at = 0; at < planes.size(); ++at) {
        const std::size_t channel = at / area;
        image.pixels[at % area * 3 + channel] =
            static_cast<std::uint8_t>(std::lround(planes[at] * options.deviation[channel] + options.mean[channel]));
    }
    return image;
}

void draw_frame(ops::Image& image, const ops::Box& box) {
    const auto edge = [](float place, int size) { return std::clamp(static_cast<int>(std::lround(place)), 0, size); };
    const int left = edge(box.left, image.width);
    const int right = edge(box.right, image.width);
    const int top = edge(box.top, image.height);
    const int bottom = edge(box.bottom, image.height);
    for (int y = top; y < bottom; ++y) {
        for (int x = left; x < right; ++x) {
            if (std::min({x - left, right - 1 - x, y - top, bottom - 1 - y}) < frame_pixels) {
                std::ranges::copy(frame_colours[box.label % frame_colours.size()],
                                  &image.pixels[3 * (y * image.width + x)]);
            }
        }
    }
}

}  // namespace

void save_contact_sheet(const std::string& path, const ops::Batch& batch, const ops::AugmentOptions& options) {
    const int tiles = std::min(static_cast<int>(batch.samples.size()), max_tiles);
    const int columns = std::min(tiles, max_columns);
    const int width = std::min(options.size.width, max_tile_width);
    const int height = options.size.height * width / options.size.width;
    ops::Image sheet{gap_pixels + columns * (width + gap_pixels),
                     gap_pixels + (tiles + columns - 1) / columns * (height + gap_pixels)};
    sheet.pixels.assign(std::size_t{3} * sheet.width * sheet.height, 255);
    for (int index = 0; index < tiles; ++index) {
        ops::Image tile = restored(batch.arrays[0].rows(index, 1).to_vector<float>(), options);
        if (batch.arrays.size() > 2) {
            tile.boxes = detail::read_box_rows(batch.arrays[2].rows(index, 1).to_vector<float>());
        }
        tile = resize(tile, {width, height});
        for (const ops::Box& box : tile.boxes) {
            draw_frame(tile, box);
        }
        const int left = gap_pixels + index % columns * (width + gap_pixels);
        const int top = gap_pixels + index / columns * (height + gap_pixels);
        for (int y = 0; y < height; ++y) {
            std::copy_n(&tile.pixels[3 * y * width], 3 * width, &sheet.pixels[3 * ((top + y) * sheet.width + left)]);
        }
    }
    const std::vector<std::byte> content = encode_jpeg(sheet, 95);
    std::ofstream file{path, std::ios::binary};
    file.write(reinterpret_cast<const char*>(content.data()), static_cast<std::streamsize>(content.size()));
    file.close();
    if (!file) {
        throw std::invalid_argument{"cannot write " + detail::quote(path) + ": " +
                                    std::generic_category().message(errno)};
    }
}

}  // namespace rwflow::augment
