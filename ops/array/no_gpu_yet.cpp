// Lets the operators link until the engine runs operations on GPUs. Delete it then.
#include <rwflow/context.hpp>
#include <rwflow/engine.hpp>

__attribute__((weak)) rwflow::Stream rwflow::Context::stream() const noexcept { return nullptr; }

__attribute__((weak)) rwflow::Device rwflow::Engine::device(std::string_view name) {
    if (name != "cpu") {
        throw GpuError{"the engine does not run operations on GPUs yet"};
    }
    return {};
}
