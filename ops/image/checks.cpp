#include "ops/image/checks.hpp"

#include <sstream>

namespace rwflow::detail {
namespace {

constexpr std::int64_t max_area = std::int64_t{1} << 29;
constexpr float max_ratio = 16;

[[noreturn]] void refuse(std::string_view action, const std::string& problem) {
    throw std::invalid_argument{"cannot " + std::string{action} + ": " + problem};
}

}  // namespace

std::string size_text(ops::Size size) { return std::to_string(size.width) + " x " + std::to_string(size.height); }

void check_size(std::string_view action, ops::Size size) {
    if (size.width < 1 || size.height < 1 || size.width > max_side || size.height > max_side ||
        std::int64_t{size.width} * size.height > max_area) {
        refuse(action, "a size is " + size_text(size) + ". Give sides from 1 to " + std::to_string(max_side) +
                           ", and at most " + std::to_string(max_area) + " pixels.");
    }
}

void check_image(std::string_view action, const ops::Image& image) {
    check_size(action, {image.width, image.height});
    const std::size_t size = std::size_t{3} * image.width * image.height;
    if (image.pixels.size() != size) {
        refuse(action, "an Image of " + size_text({image.width, image.height}) + " needs " + std::to_string(size) +
                           " bytes of pixels, and has " + std::to_string(image.pixels.size()));
    }
}

void check_inside(std::string_view action, const ops::Rect& region, ops::Size size) {
    check_size(action, {region.width, region.height});
    if (region.left < 0 || region.top < 0 || region.left > size.width - region.width ||
        region.top > size.height - region.height) {
        refuse(action, size_text({region.width, region.height}) + " pixels at (" + std::to_string(region.left) + ", " +
                           std::to_string(region.top) + ") do not lie within " + size_text(size));
    }
}

void check_number(std::string_view action, std::string_view name, float value, float low, float high) {
    if (!(value >= low && value <= high)) {
        std::ostringstream text;
        text << name << " is " << value << ". Give " << low << " to " << high << '.';
        refuse(action, text.str());
    }
}

void check_normalisation(std::string_view action, const ops::Rgb& mean, const ops::Rgb& deviation) {
    for (std::size_t channel = 0; channel < mean.size(); ++channel) {
        check_number(action, "mean", mean[channel], -1e6F, 1e6F);
        check_number(action, "deviation", deviation[channel], 1e-6F, 1e6F);
    }
}

void check_options(const ops::AugmentOptions& options) {
    constexpr std::string_view action = "augment";
    check_size(action, options.size);
    check_normalisation(action, options.mean, options.deviation);
    for (const auto& [name, value] : {std::pair{"pad", options.pad},
                                      {"min_crop_area", options.min_crop_area},
                                      {"min_visible", options.min_visible},
                                      {"mirror", options.mirror},
                                      {"brightness", options.brightness},
                                      {"contrast", options.contrast},
                                      {"saturation", options.saturation},
                                      {"lighting", options.lighting},
                                      {"grey", options.grey}}) {
        check_number(action, name, value, 0, 1);
    }
    check_number(action, "hue", options.hue, 0, 0.5F);
    check_number(action, "max_pad", options.max_pad, 1, max_ratio);
    check_number(action, "max_aspect", options.max_aspect, 1, max_ratio);
    for (const float value : options.fill) {
        check_number(action, "fill", value, 0, 255);
    }
}

}  // namespace rwflow::detail
