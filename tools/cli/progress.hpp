// A progress bar on stderr.
//
//     Progress progress{"measuring"};
//     for (int i = 0; i < n; ++i) { measure(i); progress.show(i + 1, n); }
#pragma once

#include <chrono>
#include <string>
#include <utility>

namespace rwflow::cli {

/// Draws only if stderr is a terminal and the work has taken a noticeable time, and wipes its line when
/// destroyed. It starts no thread. One thread at a time may use it.
class Progress {
public:
    /// How often it is worth calling `show`.
    static constexpr std::chrono::milliseconds interval{100};

    explicit Progress(std::string label);
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress();

    /// False if `show` will never draw.
    [[nodiscard]] bool visible() const noexcept { return visible_; }
    /// Whether `show` would draw now: for a caller to whom its arguments cost something.
    [[nodiscard]] bool due() const noexcept { return visible_ && std::chrono::steady_clock::now() >= next_draw_; }
    void show(double done, double total);
    void relabel(std::string label) noexcept { label_ = std::move(label); }

private:
    std::string label_;
    bool visible_;
    bool drawn_ = false;
    std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace rwflow::cli
