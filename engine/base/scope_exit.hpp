// Calls a function when the scope is left, unless it is dismissed first.
#pragma once

#include <utility>

namespace rwflow::detail {

template <class Function>
class ScopeExit {
public:
    explicit ScopeExit(Function function) noexcept : function_{std::move(function)} {}
    ScopeExit(const ScopeExit&) = delete;
    ScopeExit& operator=(const ScopeExit&) = delete;
    ~ScopeExit() {
        if (armed_) {
            function_();
        }
    }

    void dismiss() noexcept { armed_ = false; }

private:
    Function function_;
    bool armed_ = true;
};

}  // namespace rwflow::detail
