// What the part `traffic` runs, and the file in which `rwflow bench` hands it to the driver.
#pragma once

#include <fstream>
#include <stdexcept>
#include <string>

#include "tools/commands/run/plan.hpp"

namespace rwflow::bench {

struct TrafficProgram {
    /// Only its sizes and the accesses of its operations count. A buffer that is first read is filled just before.
    workloads::Plan plan;
    /// Otherwise each buffer is dropped once its last user is pushed.
    bool keeps_buffers = true;
    /// The buffers are slices of one.
    bool is_sliced = false;

    void save(const std::string& path) const {
        std::ofstream file{path};
        const auto put = [&](const auto& numbers) {
            file << numbers.size();
            for (const auto number : numbers) {
                file << ' ' << number;
            }
            file << '\n';
        };
        file << keeps_buffers << ' ' << is_sliced << ' ' << plan.ops.size() << '\n';
        put(plan.sizes_bytes);
        for (const workloads::PlannedOp& op : plan.ops) {
            put(op.reads);
            put(op.writes);
        }
        if (!file.flush()) {
            throw std::runtime_error{"cannot write " + path};
        }
    }

    static TrafficProgram load(const std::string& path) {
        std::ifstream file{path};
        const auto take = [&](auto& numbers) {
            std::size_t count = 0;
            file >> count;
            numbers.resize(count);
            for (auto& number : numbers) {
                file >> number;
            }
        };
        TrafficProgram program;
        std::size_t ops = 0;
        file >> program.keeps_buffers >> program.is_sliced >> ops;
        take(program.plan.sizes_bytes);
        program.plan.ops.resize(ops);
        for (workloads::PlannedOp& op : program.plan.ops) {
            take(op.reads);
            take(op.writes);
        }
        if (!file) {
            throw std::runtime_error{"cannot read " + path};
        }
        return program;
    }
};

}  // namespace rwflow::bench
