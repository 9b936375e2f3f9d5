#include "ops/image/colour.hpp"

#include <cmath>
#include <numbers>

namespace rwflow::detail {
namespace {

using Row = std::array<double, 4>;
using Matrix = std::array<Row, 3>;

// ITU-R BT.601. Grey is Y, and hue is the angle between the scaled differences U (blue) and V (red).
constexpr Row luma{0.299, 0.587, 0.114, 0};
constexpr double u_scale = 0.436 / (1 - luma[2]);
constexpr double v_scale = 0.615 / (1 - luma[0]);

// The principal components of ImageNet's pixels, as columns, which AlexNet's followers use.
constexpr std::array<double, 3> eigenvalues{55.46, 4.794, 1.148};
constexpr Matrix eigenvectors{{{-0.5675, 0.7192, 0.4009}, {-0.5808, -0.0045, -0.8140}, {-0.5836, -0.6948, 0.4203}}};

double dot(const Row& row, double red, double green, double blue) {
    return row[0] * red + row[1] * green + row[2] * blue;
}

/// Scales and turns each column about its own grey.
void change_chroma(Matrix& matrix, double factor, double turns) {
    const double cosine = factor * std::cos(2 * std::numbers::pi * turns);
    const double sine = factor * std::sin(2 * std::numbers::pi * turns);
    for (std::size_t column = 0; column < luma.size(); ++column) {
        double& red = matrix[0][column];
        double& green = matrix[1][column];
        double& blue = matrix[2][column];
        const double y = dot(luma, red, green, blue);
        const double u = (blue - y) * u_scale;
        const double v = (red - y) * v_scale;
        blue = y + (u * cosine - v * sine) / u_scale;
        red = y + (u * sine + v * cosine) / v_scale;
        green = (y - dot(luma, red, 0, blue)) / luma[1];
    }
}

}  // namespace

ColourMatrix colour_matrix(const ops::ColourChange& change, const ops::Rgb& mean) {
    const double mean_grey = change.brightness * dot(luma, mean[0], mean[1], mean[2]);
    Matrix matrix{};
    for (std::size_t channel = 0; channel < matrix.size(); ++channel) {
        matrix[channel][channel] = double{change.brightness} * change.contrast;
        matrix[channel][3] = (1.0 - change.contrast) * mean_grey;
    }
    change_chroma(matrix, change.saturation, change.hue);
    for (std::size_t channel = 0; channel < matrix.size(); ++channel) {
        matrix[channel][3] += dot(eigenvectors[channel], change.lighting[0] * eigenvalues[0],
                                  change.lighting[1] * eigenvalues[1], change.lighting[2] * eigenvalues[2]);
    }
    if (change.grey) {
        change_chroma(matrix, 0, 0);
    }
    ColourMatrix rounded{};
    for (std::size_t channel = 0; channel < matrix.size(); ++channel) {
        for (std::size_t column = 0; column < luma.size(); ++column) {
            rounded[channel][column] = static_cast<float>(matrix[channel][column]);
        }
    }
    return rounded;
}

}  // namespace rwflow::detail
