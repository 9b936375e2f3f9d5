#include "tools/bench/machine.hpp"
#include "tools/cli/result.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <fstream>
#include <thread>

namespace rwflow::bench {
namespace {

/// Many Arm kernels name no model; the architecture is then shown instead.
std::string processor_name(const utsname& system) {
    std::ifstream cpuinfo{"/proc/cpuinfo"};
    for (std::string line; std::getline(cpuinfo, line);) {
        const std::size_t colon = line.find(": ");
        if (line.starts_with("model name") && colon != std::string::npos) {
            return line.substr(colon + 2);
        }
    }
    return system.machine;
}

}  // namespace

void report_machine(int workers, cli::Result& result) {
    utsname system{};
    uname(&system);
    const std::string processor = processor_name(system);
    const std::string kernel = std::string{system.sysname} + ' ' + system.release;
    const unsigned hardware_threads = std::thread::hardware_concurrency();
    double load = 0;
    getloadavg(&load, 1);

    result.text +=
        fmt::format("Machine:  {}, {} hardware threads, {}, load average {:.2f}\nBuild:    {}\nWorkers:  {}\n",
                    processor, hardware_threads, kernel, load, RWFLOW_BUILD, workers);
    result.json["machine"] = {{"processor", processor},
                              {"hardware_threads", hardware_threads},
                              {"kernel", kernel},
                              {"load_average", load},
                              {"build", RWFLOW_BUILD}};
    result.json["workers"] = workers;
}

}  // namespace rwflow::bench
