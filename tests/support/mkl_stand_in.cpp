// The functions of MKL that limit_library_threads calls.
#include <cstdio>

namespace {
int max_threads = 8;
}

// NOLINTBEGIN(readability-identifier-naming): MKL chose these names.
extern "C" {
int MKL_Get_Max_Threads() { return max_threads; }
void MKL_Set_Num_Threads(int threads) { max_threads = threads; }
void MKL_Get_Version_String(char* text, int size) {
    std::snprintf(text, static_cast<std::size_t>(size), "%s",
                  "Intel(R) oneAPI Math Kernel Library Version 2024.2-Product Build 20240605");
}
}
// NOLINTEND(readability-identifier-naming)
