#include "tools/commands/run/pytorch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <unordered_map>

#include "engine/base/text.hpp"
#include "tools/commands/run/document.hpp"

namespace rwflow::workloads {
namespace {

using detail::quote;

std::string schema_of(const json& document) {
    const json* value = find_member(document, "schema");
    if (value == nullptr) {
        refuse("it has no \"schema\", which a PyTorch execution trace requires");
    }
    std::string schema = version_text(*value);
    read_version(schema, "schema", {1, 0, 1}, "PyTorch execution traces of the schema 1.0.1 and every later 1.x");
    return schema;
}

std::optional<std::uint64_t> whole_number(const json* value) {
    constexpr double beyond_64_bits = 0x1p64;
    if (const auto* whole = value != nullptr ? value->get_ptr<const std::uint64_t*>() : nullptr) {
        return *whole;
    }
    const double real = value != nullptr && value->is_number() ? value->get<double>() : -1;
    if (real < 0 || real >= beyond_64_bits || real != std::floor(real)) {
        return std::nullopt;
    }
    return static_cast<std::uint64_t>(real);
}

/// The shape and the strides of a value. Those of a list are lists, with an element for each of its own.
struct Layout {
    const json* shape = nullptr;
    const json* strides = nullptr;  ///< From schema 1.1.1 on.

    [[nodiscard]] Layout of_element(std::size_t position) const {
        const auto element = [&](const json* value) {
            const auto* list = value != nullptr ? value->get_ptr<const json::array_t*>() : nullptr;
            return list != nullptr && position < list->size() ? &(*list)[position] : nullptr;
        };
        return {element(shape), element(strides)};
    }

    /// The elements of the storage from a tensor's first to its last. Nothing unless the layout has `elements`.
    [[nodiscard]] std::optional<std::uint64_t> reach(std::uint64_t elements) const {
        std::uint64_t count = 1;
        std::uint64_t total = 1;
        for (std::size_t axis = 0; of_element(axis).shape != nullptr; ++axis) {
            const std::optional<std::uint64_t> extent = whole_number(of_element(axis).shape);
            std::optional<std::uint64_t> step = whole_number(of_element(axis).strides);
            if (!extent || !step || __builtin_mul_overflow(count, *extent, &count) ||
                __builtin_mul_overflow(*extent - 1, *step, &*step) || __builtin_add_overflow(total, *step, &total)) {
                return std::nullopt;
            }
        }
        return strides != nullptr && count == elements ? std::optional{total} : std::nullopt;
    }
};

/// One entry of "nodes". Schema 1.0.1 keeps every field in the entry itself; later ones group them.
class Node {
public:
    Node(const json& entry, std::size_t position) : entry_{&entry}, name_{member<std::string>(&entry, "name")} {
        const std::optional<std::uint64_t> id = whole_number(find_member(entry, "id"));
        if (!id) {
            refuse("nodes[{}] has no \"id\" that is a whole number", position);
        }
        id_ = *id;
        if (name_ == nullptr) {
            refuse("node {} has no \"name\" that is a string", id_);
        }
    }

    [[nodiscard]] std::uint64_t id() const noexcept { return id_; }
    [[nodiscard]] const std::string& name() const noexcept { return *name_; }

    template <class... Values>
    [[noreturn]] void fail(fmt::format_string<Values...> cause, Values&&... values) const {
        refuse("node {} ({}) {}", id_, quote(*name_), fmt::format(cause, std::forward<Values>(values)...));
    }

    [[nodiscard]] std::uint64_t parent() const {
        const json* grouped = find_member(*entry_, "ctrl_deps");
        const std::optional<std::uint64_t> parent =
            whole_number(grouped != nullptr ? grouped : find_member(*entry_, "parent"));
        if (!parent) {
            fail("has no \"ctrl_deps\" or \"parent\" that is the id of a node");
        }
        if (*parent > id_) {
            fail("has the parent {}, but a parent starts first and so has the lower id", *parent);
        }
        return *parent;
    }

    [[nodiscard]] const std::string* attribute(std::string_view key) const {
        if (const auto* attributes = member<json::array_t>(entry_, "attrs")) {
            for (const json& attribute : *attributes) {
                if (const auto* name = member<std::string>(&attribute, "name"); name != nullptr && *name == key) {
                    return member<std::string>(&attribute, "value");
                }
            }
        }
        return member<std::string>(entry_, key);
    }

    /// For the `side` "input" or "output".
    [[nodiscard]] const json::array_t& values(const std::string& side) const {
        return list(side, "values", side + 's');
    }

    /// The tensors in each of those values.
    [[nodiscard]] std::vector<std::vector<Tensor>> tensors(const std::string& side) const {
        const json::array_t& all = values(side);
        const json::array_t& types = list(side, "types", side + "_types");
        if (types.size() != all.size()) {
            fail("has {} {} values, but types for {}", all.size(), side, types.size());
        }
        const json* group = find_member(*entry_, side + 's');
        const Layout layouts{find_member(*group, "shapes"), find_member(*group, "strides")};
        std::vector<std::vector<Tensor>> found(all.size());
        for (std::size_t position = 0; position < all.size(); ++position) {
            const auto* type = types[position].get_ptr<const std::string*>();
            const char* fault = type != nullptr
                                    ? collect(all[position], layouts.of_element(position), *type, found[position])
                                    : "a type that is not a string";
            if (fault != nullptr) {
                fail("has, in {}s[{}], {}", side, position, fault);
            }
        }
        return found;
    }

private:
    static constexpr std::size_t tensor_numbers = 5;

    [[nodiscard]] const json::array_t& list(const std::string& side, const char* key, const std::string& flat) const {
        const json* group = find_member(*entry_, side + 's');
        const bool grouped = group != nullptr && group->is_object();
        const auto* found = grouped ? member<json::array_t>(group, key) : member<json::array_t>(entry_, flat);
        if (found == nullptr) {
            fail("has no list {}", quote(grouped ? fmt::format("{}s.{}", side, key) : flat));
        }
        return *found;
    }

    /// These three add to `found`, and return what is wrong, or null.
    static const char* collect(const json& value, Layout layout, std::string_view type, std::vector<Tensor>& found) {
        if (type.starts_with("Tensor")) {
            return add_tensor(value, layout, found);
        }
        if (type.find("Tensor") == std::string_view::npos) {
            return nullptr;
        }
        if (!value.is_array()) {
            return "a list of tensors that is not a list";
        }
        return collect_list(*value.get_ptr<const json::array_t*>(), layout, type.starts_with("GenericList[Tensor"),
                            found);
    }

    /// A tuple may also hold lists of numbers. There, a tensor is known by the device after its numbers.
    static const char* collect_list(const json::array_t& list, Layout layouts, bool only_tensors,
                                    std::vector<Tensor>& found) {
        for (std::size_t position = 0; position < list.size(); ++position) {
            const json& element = list[position];
            const Layout layout = layouts.of_element(position);
            const auto* inner = element.get_ptr<const json::array_t*>();
            if (inner == nullptr) {
                continue;  // Such as "<None>".
            }
            const bool is_tensor = only_tensors || (inner->size() == tensor_numbers + 1 && inner->front().is_number() &&
                                                    inner->back().is_string());
            if (const char* fault =
                    is_tensor ? add_tensor(element, layout, found) : collect_list(*inner, layout, false, found)) {
                return fault;
            }
        }
        return nullptr;
    }

    static const char* add_tensor(const json& value, Layout layout, std::vector<Tensor>& found) {
        const auto* fields = value.get_ptr<const json::array_t*>();
        if (fields == nullptr || fields->size() != tensor_numbers + 1 || !fields->back().is_string()) {
            return "a tensor that is not [id, storage, offset, elements, bytes per element, device]";
        }
        std::array<std::uint64_t, tensor_numbers> numbers{};
        for (std::size_t field = 0; field < tensor_numbers; ++field) {
            const std::optional<std::uint64_t> number = whole_number(&(*fields)[field]);
            if (!number) {
                return "a tensor with a field that is not a whole number from 0 to 2^64 - 1";
            }
            numbers.at(field) = *number;
        }
        const auto [id, storage, offset, elements, element_bytes] = numbers;
        const std::optional<std::uint64_t> reach = layout.reach(elements);
        std::uint64_t end = 0;
        if (__builtin_add_overflow(offset, std::max(elements, reach.value_or(0)), &end) ||
            __builtin_mul_overflow(end, element_bytes, &end)) {
            return "a tensor whose size overflows 64 bits";
        }
        // Undefined tensors have storage 0. Empty ones and those on "meta" share the id of the null address.
        if (storage != 0 && elements * element_bytes != 0 && *fields->back().get_ptr<const std::string*>() != "meta") {
            found.push_back(
                {storage, offset * element_bytes, elements * element_bytes, reach.value_or(0) * element_bytes});
        }
        return nullptr;
    }

    const json* entry_;
    const std::string* name_;
    std::uint64_t id_ = 0;
};

std::vector<Node> nodes_by_id(const json& document) {
    const auto* entries = member<json::array_t>(&document, "nodes");
    if (entries == nullptr) {
        refuse("it has no list \"nodes\", which a PyTorch execution trace requires");
    }
    std::vector<Node> nodes;
    nodes.reserve(entries->size());
    for (const json& entry : *entries) {
        nodes.emplace_back(entry, nodes.size());
    }
    std::sort(nodes.begin(), nodes.end(), [](const Node& a, const Node& b) { return a.id() < b.id(); });
    const auto twin =
        std::adjacent_find(nodes.begin(), nodes.end(), [](const Node& a, const Node& b) { return a.id() == b.id(); });
    if (twin != nodes.end()) {
        twin->fail("has a duplicate id: {} has it too", quote(twin[1].name()));
    }
    return nodes;
}

bool is_compiled_kernel(const Node& node) {
    const std::string* backend = node.attribute("kernel_backend");  // From schema 1.0.4 on.
    return (backend != nullptr && !backend->empty()) || node.name().starts_with("triton_");
}

/// The positions of the arguments that this call of an operator changes.
std::vector<std::size_t> written_arguments(const Node& node, const OpSchema& schema) {
    const json::array_t& values = node.values("input");
    std::vector<std::size_t> written = schema.written;
    if (schema.training && *schema.training < values.size()) {
        if (const auto* training = values[*schema.training].get_ptr<const bool*>(); training != nullptr && *training) {
            written.insert(written.end(), schema.written_in_training.begin(), schema.written_in_training.end());
        }
    }
    for (const std::size_t position : written) {
        if (position >= values.size()) {
            node.fail("has no inputs[{}], which its op_schema changes in place", position);
        }
    }
    return written;
}

std::vector<Tensor> flatten(const std::vector<std::vector<Tensor>>& lists) {
    std::vector<Tensor> all;
    for (const std::vector<Tensor>& list : lists) {
        all.insert(all.end(), list.begin(), list.end());
    }
    return all;
}

/// Without a `schema_text`, the node is a compiled kernel, and any of its arguments may be an output.
Call read_call(const Node& node, const std::string& schema_text) {
    Call call{.name = fmt::format("{} (node {})", node.name(), node.id()), .node = node.id()};
    std::vector<std::vector<Tensor>> arguments = node.tensors("input");
    const auto mark_written = [](std::vector<Tensor>& tensors) {
        for (Tensor& tensor : tensors) {
            tensor.written = true;
        }
    };
    if (schema_text.empty()) {
        std::for_each(arguments.begin(), arguments.end(), mark_written);
    } else if (const std::optional<OpSchema> schema = parse_op_schema(schema_text)) {
        call.role = schema->role;
        for (const std::size_t position : written_arguments(node, *schema)) {
            mark_written(arguments[position]);
        }
    } else {
        node.fail("has an op_schema without a complete list of arguments: {}", quote(schema_text));
    }
    call.arguments = flatten(arguments);
    call.results = flatten(node.tensors("output"));
    return call;
}

}  // namespace

bool is_pytorch_trace(const json& document) {
    return find_member(document, "schemaVersion") == nullptr &&
           (find_member(document, "schema") != nullptr || find_member(document, "nodes") != nullptr);
}

Trace read_pytorch_trace(const json& document) {
    Trace trace{.schema = schema_of(document)};
    // For each node, the call that it is or that holds it. A parent that was still running when the
    // recording stopped is not in the file.
    std::unordered_map<std::uint64_t, std::optional<Index>> calls_around;
    std::size_t kernels = 0;
    for (const Node& node : nodes_by_id(document)) {
        const std::optional<Index> caller = calls_around[node.parent()];
        const std::string* schema_text = node.attribute("op_schema");
        if (schema_text == nullptr) {
            node.fail("has no \"op_schema\" that is a string");
        }
        if (schema_text->empty() && !is_compiled_kernel(node)) {
            calls_around[node.id()] = caller;
            continue;
        }
        kernels += schema_text->empty() ? 1 : 0;
        calls_around[node.id()] = static_cast<Index>(trace.calls.size());
        trace.calls.push_back(read_call(node, *schema_text));
        trace.calls.back().caller = caller;
    }
    if (kernels > 0) {
        trace.warnings.push_back(
            fmt::format("compiled kernels do not record what they write, so they count as writing every argument, "
                        "which hides parallelism: the trace has {}",
                        kernels));
    }
    return trace;
}

}  // namespace rwflow::workloads
