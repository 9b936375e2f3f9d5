#include "engine/observe/nvtx.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)

#include <nvtx3/nvToolsExt.h>

#include <cstdlib>

#include "engine/base/text.hpp"
#include "engine/extension.hpp"

namespace rwflow::detail::nvtx {
namespace {

nvtxDomainHandle_t own_domain() noexcept {
    static auto* const domain = nvtxDomainCreateA("rwflow");
    return domain;
}

}  // namespace

// NVTX loads the library that this names. Without one, its calls do nothing.
bool has_listener() noexcept {
    const char* library = std::getenv("NVTX_INJECTION64_PATH");  // NOLINT(concurrency-mt-unsafe)
    if (library == nullptr || *library == '\0') {
        return false;
    }
    own_domain();  // Here, so that no operation waits for the profiler to load.
    return true;
}

void push_range(const Operation& operation) noexcept {
    const std::string name = operation.name().empty() ? printable(operation.file) + ':' + std::to_string(operation.line)
                                                      : printable(operation.name());
    nvtxEventAttributes_t range{};
    range.version = NVTX_VERSION;
    range.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    range.messageType = NVTX_MESSAGE_TYPE_ASCII;
    range.message.ascii = name.c_str();
    range.payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64;
    range.payload.ullValue = operation.seq;
    nvtxDomainRangePushEx(own_domain(), &range);
}

void pop_range() noexcept { nvtxDomainRangePop(own_domain()); }

}  // namespace rwflow::detail::nvtx

#else

namespace rwflow::detail::nvtx {

bool has_listener() noexcept { return false; }
void push_range(const Operation& /*operation*/) noexcept {}
void pop_range() noexcept {}

}  // namespace rwflow::detail::nvtx

#endif
