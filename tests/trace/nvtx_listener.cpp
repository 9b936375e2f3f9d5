// Stands where Nsight would: NVTX loads it through NVTX_INJECTION64_PATH, and it prints the calls that it gets.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

namespace {

nvtxDomainHandle_t create_domain(const char* name) {
    static int domain = 0;
    std::printf("domain %s\n", name);
    return reinterpret_cast<nvtxDomainHandle_t>(&domain);
}

int push_range(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* range) {
    const bool valid = domain != nullptr && range->messageType == NVTX_MESSAGE_TYPE_ASCII;
    std::printf("push %s\n", valid ? range->message.ascii : "?");
    return 0;
}

int pop_range(nvtxDomainHandle_t /*domain*/) {
    std::printf("pop\n");
    return 0;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table_of) {
    const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS));
    NvtxFunctionTable table = nullptr;
    unsigned size = 0;
    if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) == 0) {
        return 0;
    }
    *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(push_range);
    *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(pop_range);
    return 1;
}
