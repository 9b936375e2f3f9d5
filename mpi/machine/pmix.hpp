// What Open MPI's launcher has recorded in PMIx about the binding of this rank.
#pragma once

#include <string>
#include <vector>

namespace rwflow::detail::net {

/// A field is empty if PMIx does not say.
struct PmixBinding {
    std::string policy;     // As "CORE:IF-SUPPORTED".
    std::string mapping;    // As "BYSLOT:NOOVERSUBSCRIBE".
    std::vector<int> cpus;  // OS indexes, ascending.
};

/// Asks the PMIx library that MPI has loaded and started, if there is one. It sends no message.
PmixBinding ask_pmix();

}  // namespace rwflow::detail::net
