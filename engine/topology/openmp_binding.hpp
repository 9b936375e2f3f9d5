// Asked to bind its threads, GCC's OpenMP binds the main thread to one place as it is loaded, and LLVM's and
// Intel's at their first use. An engine that is made on that thread would get only that place.
#pragma once

#include <vector>

namespace rwflow::detail {

/// While this lives, a thread that OpenMP has bound may run on all of OpenMP's places.
class WithoutOpenMpBinding {
public:
    WithoutOpenMpBinding();
    WithoutOpenMpBinding(const WithoutOpenMpBinding&) = delete;
    WithoutOpenMpBinding& operator=(const WithoutOpenMpBinding&) = delete;
    ~WithoutOpenMpBinding();

private:
    std::vector<int> bound_to_;  // Empty if nothing has changed.
};

}  // namespace rwflow::detail
