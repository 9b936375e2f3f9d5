#include "tools/commands/augment/recipes.hpp"

#include "engine/base/text.hpp"

namespace rwflow::augment {
namespace {

std::array<Recipe, 3> recipes() {
    const ops::AugmentOptions crop{.min_crop_area = 0.08F,
                                   .mirror = 0.5F,
                                   .mean = {123.675F, 116.28F, 103.53F},
                                   .deviation = {58.395F, 57.12F, 57.375F}};
    ops::AugmentOptions colour = crop;
    colour.brightness = colour.contrast = colour.saturation = 0.4F;
    colour.hue = colour.lighting = colour.grey = 0.1F;
    ops::AugmentOptions detection = colour;
    detection.size = {640, 480};
    detection.pad = 0.5F;
    detection.min_crop_area = 0.3F;
    return {{{"detection", 20, 256, detection}, {"classification", 64, 0, colour}, {"crop", 64, 0, crop}}};
}

}  // namespace

Recipe find_recipe(const std::optional<std::string>& name) {
    for (const Recipe& recipe : recipes()) {
        if (!name || recipe.name == *name) {
            return recipe;
        }
    }
    throw std::invalid_argument{"there is no recipe " + detail::quote(*name) + ". Give " + recipe_names() + '.'};
}

std::string recipe_names() {
    const auto all = recipes();
    return all[0].name + ", " + all[1].name + " or " + all[2].name;
}

}  // namespace rwflow::augment
