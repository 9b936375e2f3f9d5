#include "mpi/machine/pmix.hpp"

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <string_view>

namespace rwflow::detail::net {
namespace {

// The numbers and layouts in this file are the standard ABI of libpmix.so.2. MPIs do not install its header.
struct PmixProcess {
    std::array<char, 256> job{};
    std::uint32_t rank = 0;
};
struct PmixValue {
    std::uint16_t type = 0;
    union {
        std::array<std::uint8_t, 32> bytes{};  // At least as large as any member of the real union.
        char* text;
    };
};
struct PmixInfo {
    std::array<char, 512> key{};
    std::uint32_t flags = 0;
    PmixValue value{};
};
using PmixGet = int(const PmixProcess*, const char* key, const PmixInfo*, std::size_t count, PmixValue** result);
constexpr std::uint32_t pmix_whole_job = UINT32_MAX - 1;
constexpr std::uint16_t pmix_bool = 1;
constexpr std::uint16_t pmix_string = 3;

std::string pmix_text(PmixGet* get, std::string_view job, std::uint32_t rank, const char* key) {
    PmixProcess process{.rank = rank};
    job.copy(process.job.data(), process.job.size() - 1);
    PmixInfo optional;  // Without it, PMIx may wait for a missing key to appear.
    std::string_view{"pmix.optional"}.copy(optional.key.data(), optional.key.size());
    optional.value.type = pmix_bool;
    optional.value.bytes[0] = 1;

    PmixValue* value = nullptr;
    std::string text;
    if (get(&process, key, &optional, 1, &value) == 0 && value != nullptr) {
        if (value->type == pmix_string && value->text != nullptr) {
            text = value->text;
            std::free(value->text);
        }
        std::free(value);
    }
    return text;
}

// Reads "0-3,8", which some versions begin with "hwloc:".
std::vector<int> cpus_in_list(const std::string& list) {
    std::vector<int> cpus;
    std::istringstream in{list.substr(list.find(':') + 1)};
    for (int first = 0; in >> first; in.ignore()) {
        int last = first;
        if (in.peek() == '-') {
            in.ignore() >> last;
        }
        for (int cpu = first; cpu <= last; ++cpu) {
            cpus.push_back(cpu);
        }
    }
    return cpus;
}

}  // namespace

PmixBinding ask_pmix() {
    const char* const job = std::getenv("PMIX_NAMESPACE");
    const char* const rank = std::getenv("PMIX_RANK");
    void* const library = job != nullptr && rank != nullptr ? dlopen("libpmix.so.2", RTLD_NOW | RTLD_NOLOAD) : nullptr;
    if (library == nullptr) {
        return {};
    }
    PmixBinding told;
    if (auto* const get = reinterpret_cast<PmixGet*>(dlsym(library, "PMIx_Get"))) {
        const auto own = static_cast<std::uint32_t>(std::strtoul(rank, nullptr, 10));
        told.policy = pmix_text(get, job, pmix_whole_job, "pmix.bindto");
        told.mapping = pmix_text(get, job, pmix_whole_job, "pmix.mapby");
        told.cpus = cpus_in_list(pmix_text(get, job, own, "pmix.cpuset"));
    }
    dlclose(library);
    return told;
}

}  // namespace rwflow::detail::net
