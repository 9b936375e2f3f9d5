#include "tools/commands/run/wfformat.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "engine/base/text.hpp"
#include "tools/commands/run/document.hpp"

namespace rwflow::workloads {
namespace {

using detail::quote;

constexpr FormatVersion oldest_wfformat{1, 5, 0};

FormatVersion wfformat_version(const json& document) {
    const json* version = find_member(document, "schemaVersion");
    if (version == nullptr) {
        refuse("it has no \"schemaVersion\", as a WfFormat workflow has, and no \"schema\", as a PyTorch trace has{}",
               find_member(document, "traceEvents") != nullptr
                   ? ". It is a profiler's timeline: record PyTorch's execution trace with ExecutionTraceObserver."
                   : "");
    }
    return read_version(version_text(*version), "schemaVersion", oldest_wfformat, "WfFormat 1.5 and every later 1.x");
}

/// A missing list is empty. But if no task has the key, a newer version may keep that list somewhere else.
void check_lists_are_there(const json& specification, const json::array_t& entries, Workflow& workflow) {
    const auto absent = [&](const char* key) {
        return std::ranges::none_of(entries, [&](const json& entry) { return find_member(entry, key) != nullptr; });
    };
    if (entries.size() > 1 && absent("parents") && absent("children")) {
        refuse("no task has the key \"parents\" or \"children\", from which rwflow takes the order of tasks");
    }
    const auto* files = member<json::array_t>(&specification, "files");
    for (const char* key : {"inputFiles", "outputFiles"}) {
        if (files != nullptr && !files->empty() && absent(key)) {
            workflow.warnings.push_back(
                fmt::format("the workflow lists files, but no task has the key {}", quote(key)));
        }
    }
}

const std::string& id_of(const json::array_t& entries, std::size_t position, const char* section) {
    const auto* id = member<std::string>(&entries[position], "id");
    if (id == nullptr) {
        refuse("workflow.{}.tasks[{}] has no \"id\" that is a string", section, position);
    }
    return *id;
}

/// The list `key` of a task, which may be absent.
std::vector<std::string_view> names(const json& entry, const Task& task, const char* key) {
    const json* value = find_member(entry, key);
    if (value == nullptr) {
        return {};
    }
    const auto* list = value->get_ptr<const json::array_t*>();
    const auto is_text = [](const json& element) { return element.is_string(); };
    if (list == nullptr || !std::all_of(list->begin(), list->end(), is_text)) {
        refuse("task {} has \"{}\" that are not a list of strings", quote(task.id), key);
    }
    std::vector<std::string_view> result;
    result.reserve(list->size());
    for (const json& element : *list) {
        result.emplace_back(*element.get_ptr<const std::string*>());
    }
    return result;
}

double runtime_of(const json& record, const std::string& id) {
    const json* value = find_member(record, "runtimeInSeconds");
    if (value == nullptr) {
        refuse("task {} has an execution record without \"runtimeInSeconds\"", quote(id));
    }
    if (!value->is_number()) {
        const auto* text = value->get_ptr<const std::string*>();
        refuse("task {} has a runtimeInSeconds that is not a number{}", quote(id),
               text != nullptr ? fmt::format(", but the string {}", quote(*text)) : "");
    }
    const auto seconds = value->get<double>();
    if (seconds < 0) {
        refuse("task {} has a negative time: runtimeInSeconds is {:g}", quote(id), seconds);
    }
    if (seconds > max_task_seconds) {
        refuse("task {} has a runtimeInSeconds of {:g}, and the limit is {:g}", quote(id), seconds, max_task_seconds);
    }
    return seconds;
}

/// Its tables borrow the document's strings.
class Reader {
public:
    void read_specification(const json::array_t& entries) {
        workflow_.tasks.reserve(entries.size());
        for (Index position = 0; position < entries.size(); ++position) {
            const std::string& id = id_of(entries, position, "specification");
            const auto [known, is_new] = tasks_.try_emplace(id, position);
            if (!is_new) {
                refuse("duplicate task id {}: workflow.specification.tasks[{}] and [{}] both have it", quote(id),
                       known->second, position);
            }
            workflow_.tasks.push_back({.id = id});
        }
        for (Index position = 0; position < entries.size(); ++position) {
            read_task(entries[position], position);
        }
    }

    void read_execution(const json::array_t& records) {
        std::vector<bool> recorded(workflow_.tasks.size());
        for (std::size_t position = 0; position < records.size(); ++position) {
            const std::string& id = id_of(records, position, "execution");
            const auto found = tasks_.find(id);
            if (found == tasks_.end()) {
                refuse("unknown task {}: it has an execution record, but is not in the specification", quote(id));
            }
            if (recorded[found->second]) {
                refuse("duplicate task id {}: it has two execution records", quote(id));
            }
            recorded[found->second] = true;
            workflow_.tasks[found->second].seconds = runtime_of(records[position], id);
        }
        if (records.size() < recorded.size()) {
            const auto first = std::find(recorded.begin(), recorded.end(), false) - recorded.begin();
            workflow_.warnings.push_back(
                fmt::format("tasks with no execution record count as 0 seconds: {} of {}, such as {}",
                            recorded.size() - records.size(), recorded.size(),
                            quote(workflow_.tasks[static_cast<std::size_t>(first)].id)));
        }
    }

    Workflow take() noexcept { return std::move(workflow_); }

private:
    void read_task(const json& entry, Index self) {
        Task& task = workflow_.tasks[self];
        for (const std::string_view name : names(entry, task, "parents")) {
            task.parents.push_back(relative(task, name, "parent"));
        }
        for (const std::string_view name : names(entry, task, "children")) {
            workflow_.tasks[relative(task, name, "child")].parents.push_back(self);
        }
        for (const std::string_view name : names(entry, task, "inputFiles")) {
            task.inputs.push_back(file(name));
        }
        for (const std::string_view name : names(entry, task, "outputFiles")) {
            task.outputs.push_back(file(name));
        }
    }

    Index relative(const Task& task, std::string_view id, const char* relation) const {
        const auto found = tasks_.find(id);
        if (found == tasks_.end()) {
            refuse("task {} has an unknown {}: no task has the id {}", quote(task.id), relation, quote(id));
        }
        return found->second;
    }

    Index file(std::string_view name) {
        const auto [found, is_new] = files_.try_emplace(name, static_cast<Index>(files_.size()));
        if (is_new) {
            workflow_.files.emplace_back(name);
        }
        return found->second;
    }

    Workflow workflow_;
    std::unordered_map<std::string_view, Index> tasks_;
    std::unordered_map<std::string_view, Index> files_;
};

}  // namespace

Workflow read_wfformat(const json& document) {
    const FormatVersion version = wfformat_version(document);
    const json* workflow = find_member(document, "workflow");
    const json* specification = workflow != nullptr ? find_member(*workflow, "specification") : nullptr;
    const auto* entries = member<json::array_t>(specification, "tasks");
    if (entries == nullptr) {
        refuse("it has no list workflow.specification.tasks, from which rwflow takes the tasks");
    }
    const json* execution = find_member(*workflow, "execution");
    const auto* records = member<json::array_t>(execution, "tasks");
    if (execution != nullptr && records == nullptr) {
        refuse("its workflow.execution has no list \"tasks\", from which rwflow takes the times");
    }

    Reader reader;
    reader.read_specification(*entries);
    const json::array_t none;
    reader.read_execution(records != nullptr ? *records : none);
    Workflow result = reader.take();
    if (version > oldest_wfformat) {
        check_lists_are_there(*specification, *entries, result);
    }
    return result;
}

}  // namespace rwflow::workloads
