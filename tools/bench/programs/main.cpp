// The driver of whole programs, each beside its form on oneTBB or OpenMP. Its arguments and its result are those of
// scaling/main.cpp.
#include "tools/bench/programs/cases.hpp"

namespace rwflow::bench {
namespace {

std::string answer(const std::vector<std::string>& words) {
    return answer_case(words, {{"recursion", recursion},
                               {"suspended", suspended},
                               {"heat", heat_solver},
                               {"gradients", conjugate_gradients}});
}

}  // namespace
}  // namespace rwflow::bench

int main(int argc, char** argv) { return rwflow::bench::reply({argv, argv + argc}, rwflow::bench::answer); }
