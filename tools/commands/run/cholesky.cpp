// The only file of the program that calls OpenBLAS.
#include "tools/commands/run/cholesky.hpp"

#include <cblas.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <new>
#include <stdexcept>

#include "tools/commands/run/checksum.hpp"

// OpenBLAS has its own version of this LAPACK routine, but no C header declares it.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void dpotrf_(const char* triangle, const blasint* size, double* matrix, const blasint* stride,
                        blasint* status, std::size_t triangle_length);
// What OpenBLAS itself calls before a fork. Its serial build has none.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] int blas_thread_shutdown_();

namespace rwflow::workloads {
namespace {

// Without fmt, which the benchmark's drivers do not link.
std::string place_text(int row, int column) { return '(' + std::to_string(row) + ", " + std::to_string(column) + ')'; }

Index tile_number(int row, int column) noexcept { return static_cast<Index>(row * (row + 1) / 2 + column); }

/// In [-0.5, 0.5).
double pseudo_random(std::size_t i, std::size_t j) noexcept {
    return static_cast<double>(fold(i, j) >> 11U) * 0x1p-53 - 0.5;
}

/// For i >= j. The diagonal dominates, which makes the matrix positive definite.
double element_of_a(std::size_t i, std::size_t j, int size) noexcept {
    return pseudo_random(i, j) + (i == j ? size : 0);
}

}  // namespace

void set_openblas_threads(int count) noexcept { openblas_set_num_threads(count); }

void stop_openblas_threads() noexcept {
    if (blas_thread_shutdown_ != nullptr) {
        blas_thread_shutdown_();
    }
}

int Cholesky::extent(int tile_index) const noexcept { return std::min(tile_size_, size_ - tile_index * tile_size_); }

Index Cholesky::tile_count() const noexcept { return tile_number(tiles_per_side_, 0); }

std::span<double> Cholesky::elements_of(Index tile) const noexcept {
    const std::size_t count = static_cast<std::size_t>(tile_size_) * tile_size_;
    return {elements_.get() + tile * count, count};
}

std::span<double> Cholesky::elements() const noexcept {
    return {elements_.get(), tile_count() * elements_of(0).size()};
}

template <class Visit>
void Cholesky::for_each_element(const TileReader& reader, Visit visit) const {
    for (int row = 0; row < tiles_per_side_; ++row) {
        for (int column = 0; column <= row; ++column) {
            const auto visit_tile = [&](const double* elements) {
                const int height = extent(row);
                for (int j = 0; j < extent(column); ++j) {
                    for (int i = row == column ? j : 0; i < height; ++i) {
                        visit(row * tile_size_ + i, column * tile_size_ + j, elements[j * tile_size_ + i]);
                    }
                }
            };
            const Index tile = tile_number(row, column);
            reader ? reader(tile, visit_tile) : visit_tile(elements_of(tile).data());
        }
    }
}

void Cholesky::generate(int row, int column, std::span<double> elements) const noexcept {
    std::ranges::fill(elements, 0.0);
    for (int j = 0; j < extent(column); ++j) {
        for (int i = row == column ? j : 0; i < extent(row); ++i) {
            elements[j * tile_size_ + i] = element_of_a(row * tile_size_ + i, column * tile_size_ + j, size_);
        }
    }
}

Cholesky::Cholesky(int size, int tile_size, bool with_matrix)
    : size_{size}, tile_size_{tile_size}, tiles_per_side_{(size + tile_size - 1) / tile_size} {
    reorder(Order::right_looking);
    if (!with_matrix) {
        return;
    }
    // Some kernels round differently at another alignment, which would change the digest from run to run.
    constexpr std::size_t alignment_bytes = 64;
    const std::size_t size_bytes = sizeof(double) * tile_number(tiles_per_side_, 0) * tile_size * tile_size;
    elements_.reset(static_cast<double*>(
        std::aligned_alloc(alignment_bytes, (size_bytes / alignment_bytes + 1) * alignment_bytes)));
    if (!elements_) {
        throw std::bad_alloc{};
    }
    for (int row = 0; row < tiles_per_side_; ++row) {
        for (int column = 0; column <= row; ++column) {
            generate(row, column, elements_of(tile_number(row, column)));
        }
    }
}

void Cholesky::reorder_in_blocks(int side) {
    steps_.clear();
    for (int left = 0; left < tiles_per_side_; left += side) {
        const int right = std::min(left + side, tiles_per_side_);
        for (int top = left; top < tiles_per_side_; top += side) {
            const int bottom = std::min(top + side, tiles_per_side_);
            for (int k = 0; k < right; ++k) {
                for (int column = std::max(left, k); column < right; ++column) {
                    for (int row = std::max(top, column); row < bottom; ++row) {
                        steps_.push_back({.row = row, .column = column, .k = k});
                    }
                }
            }
        }
    }
}

Workflow Cholesky::workflow() const {
    Workflow workflow;
    for (int row = 0; row < tiles_per_side_; ++row) {
        for (int column = 0; column <= row; ++column) {
            workflow.files.push_back("tile " + place_text(row, column));
        }
    }
    for (const auto [row, column, k] : steps_) {
        const bool diagonal = row == column;
        const char* kernel = column == k ? (diagonal ? "potrf" : "trsm") : (diagonal ? "syrk" : "gemm");
        const double flop_per_product = column == k ? (diagonal ? 1.0 / 3 : 1) : (diagonal ? 1 : 2);
        workflow.tasks.push_back({.id = kernel + (' ' + place_text(row, column)) + " step " + std::to_string(k),
                                  .seconds = flop_per_product * extent(row) * extent(column) * extent(k) / flop(),
                                  .inputs = {tile_number(row, column), tile_number(row, k), tile_number(column, k)},
                                  .outputs = {tile_number(row, column)}});
    }
    return workflow;
}

Cholesky::Call Cholesky::call(Index task) const noexcept {
    const auto [row, column, k] = steps_[task];
    const bool diagonal = row == column;
    const Kernel kernel =
        column == k ? (diagonal ? Kernel::potrf : Kernel::trsm) : (diagonal ? Kernel::syrk : Kernel::gemm);
    return {.kernel = kernel,
            .target = tile_number(row, column),
            .left = tile_number(row, k),
            .right = tile_number(column, k),
            .height = extent(row),
            .width = extent(column),
            .depth = extent(k),
            .stride = tile_size_};
}

void Cholesky::perform(Index task) {
    const Call made = call(task);
    perform(made, elements_of(made.left).data(), elements_of(made.right).data(), elements_of(made.target).data());
}

void Cholesky::perform(const Call& call, const double* left, const double* right, double* target) {
    const blasint height = call.height;
    const blasint stride = call.stride;
    if (call.kernel == Kernel::potrf) {
        blasint status = 0;
        dpotrf_("L", &height, target, &stride, &status, 1);
        if (status != 0) {
            throw std::runtime_error{"the tile is not positive definite: dpotrf returned " + std::to_string(status)};
        }
    } else if (call.kernel == Kernel::trsm) {
        cblas_dtrsm(CblasColMajor, CblasRight, CblasLower, CblasTrans, CblasNonUnit, height, call.width, 1.0, right,
                    stride, target, stride);
    } else if (call.kernel == Kernel::syrk) {
        cblas_dsyrk(CblasColMajor, CblasLower, CblasNoTrans, height, call.depth, -1.0, left, stride, 1.0, target,
                    stride);
    } else {
        cblas_dgemm(CblasColMajor, CblasNoTrans, CblasTrans, height, call.width, call.depth, -1.0, left, stride, right,
                    stride, 1.0, target, stride);
    }
}

double Cholesky::flop() const noexcept { return std::pow(size_, 3) / 3; }

// Plain loops, so that a faulty OpenBLAS does not check itself.
double Cholesky::residual(const TileReader& reader) const {
    const auto size = static_cast<std::size_t>(size_);
    std::vector<double> x(size);
    for (std::size_t i = 0; i < size; ++i) {
        x[i] = pseudo_random(size, i);
    }
    std::vector<double> row_norms(size);
    std::vector<double> difference(size);
    std::vector<double> transposed_l_x(size);
    for_each_element(reader, [&](std::size_t i, std::size_t j, double l) {
        const double a = element_of_a(i, j, size_);
        row_norms[i] += std::abs(a);
        difference[i] += a * x[j];
        if (i != j) {
            row_norms[j] += std::abs(a);
            difference[j] += a * x[i];
        }
        transposed_l_x[j] += l * x[i];
    });
    for_each_element(reader, [&](std::size_t i, std::size_t j, double l) { difference[i] -= l * transposed_l_x[j]; });

    const auto norm = [](const std::vector<double>& values) {
        double largest = 0;
        for (const double value : values) {
            largest = std::isnan(value) ? std::numeric_limits<double>::infinity() : std::max(largest, std::abs(value));
        }
        return largest;
    };
    return norm(difference) / (norm(row_norms) * norm(x));
}

double Cholesky::residual_limit() const noexcept {
    constexpr double margin = 16;
    return margin * size_ * std::numeric_limits<double>::epsilon();
}

std::uint64_t Cholesky::digest(const TileReader& reader) const {
    std::uint64_t digest = 0;
    for_each_element(reader, [&](std::size_t i, std::size_t j, double l) {
        digest += fold(i * size_ + j, std::bit_cast<std::uint64_t>(l));
    });
    return digest;
}

std::string Cholesky::library_version() {
    const std::string settings = openblas_get_config();
    return settings.substr(0, settings.find(' ', settings.find(' ') + 1));
}

std::string Cholesky::kernel_family() { return openblas_get_corename(); }

}  // namespace rwflow::workloads
