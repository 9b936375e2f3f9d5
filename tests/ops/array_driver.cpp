// Runs array operators for test_arrays.py: array_driver DEVICE [avx2|baseline] < PROGRAM
//
// The program's words work on a stack. `array TYPE SHAPE` is followed by one space and the bytes; a SHAPE is a rank
// and then the extents. At the end, what each `show` took is printed as a line "TYPE EXTENTS..." and the bytes.
#include <hwy/targets.h>

#include <iostream>
#include <map>
#include <rwflow/ops.hpp>
#include <variant>

namespace rwflow::ops {
namespace {

template <class T>
T next() {
    T value{};
    if (!(std::cin >> value)) {
        throw std::runtime_error{"the program ends too soon"};
    }
    return value;
}

double next_number() { return std::strtod(next<std::string>().c_str(), nullptr); }

DType next_type() {
    const auto name = next<std::string>();
    for (const DType dtype : {DType::float32, DType::float64, DType::int32, DType::uint8, DType::boolean}) {
        if (to_string(dtype) == name) {
            return dtype;
        }
    }
    throw std::runtime_error{"no such type: " + name};
}

Shape next_shape() {
    std::vector<std::size_t> extents(next<std::size_t>());
    for (std::size_t& extent : extents) {
        extent = static_cast<std::size_t>(next<std::int64_t>());
    }
    return Shape{extents};
}

std::optional<int> next_axis() {
    const auto word = next<std::string>();
    return word == "None" ? std::nullopt : std::optional{std::stoi(word)};
}

const std::map<std::string, Array (*)(Operand, Operand)> binary{{"add", operator+ },
                                                                 {"subtract", operator- },
                                                                  {"multiply", operator* },
                                                                   {"divide", operator/ },
                                                                    {"maximum", maximum},
                                                                    {"minimum", minimum},
                                                                    {"equal", equal},
                                                                    {"not_equal", not_equal},
                                                                    {"less", less},
                                                                    {"less_equal", less_equal},
                                                                    {"greater", greater},
                                                                    {"greater_equal", greater_equal}};
const std::map<std::string, void (*)(const Array&, Operand)> in_place{
    {"add=", operator+= }, {"subtract=", operator-= }, {"multiply=", operator*= }, {"divide=", operator/= } };
const std::map<std::string, Array (*)(const Array&, std::optional<int>, Caller)> reductions{
    {"sum", sum}, {"mean", mean}, {"max", max}, {"min", min}, {"argmax", argmax}};

class Machine {
public:
    explicit Machine(std::string_view device) : device_{device == "cpu" ? Device{} : engine_.device(device)} {}

    void run(const std::string& word) {
        if (!create(word) && !compute(word)) {
            throw std::runtime_error{"no such word: " + word};
        }
    }

    void print() {
        for (const Array& array : shown_) {
            std::cout << to_string(array.dtype());
            for (const std::size_t extent : array.wait_shape()) {
                std::cout << ' ' << extent;
            }
            const auto bytes = storage_.host_read(detail::Buffers::make<char>(detail::Arrays::range(array)));
            (std::cout << '\n').write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
        }
    }

private:
    using Value = std::variant<Array, double>;

    static Operand operand(const Value& value) {
        return value.index() == 0 ? Operand{std::get<Array>(value)} : Operand{std::get<double>(value)};
    }
    Value pop() {
        Value top = stack_.at(stack_.size() - 1);
        stack_.pop_back();
        return top;
    }
    Array pop_array() { return std::get<Array>(pop()); }

    bool create(const std::string& word) {
        if (word == "number") {
            stack_.emplace_back(next_number());
            return true;
        }
        if (word != "array" && word != "full" && word != "uniform" && word != "normal") {
            return false;
        }
        const DType dtype = next_type();
        const Shape shape = next_shape();
        if (word == "array") {
            std::vector<std::byte> bytes(shape.size() * element_bytes(dtype));
            std::cin.ignore().read(reinterpret_cast<char*>(bytes.data()), static_cast<std::streamsize>(bytes.size()));
            stack_.emplace_back(detail::upload(storage_, bytes, dtype, shape, device_, here()));
        } else if (word == "full") {
            stack_.emplace_back(full(storage_, shape, next_number(), dtype, device_));
        } else {
            const RandomKey key{next<std::uint64_t>(), next<std::uint64_t>()};
            const std::array range{next_number(), next_number()};
            const auto draw = word == "uniform" ? uniform : normal;
            stack_.emplace_back(draw(storage_, shape, key, range[0], range[1], dtype, device_, here()));
        }
        return true;
    }

    bool compute(const std::string& word) {
        const Value top = pop();
        if (binary.contains(word)) {
            const Value first = pop();
            stack_.emplace_back(binary.at(word)(operand(first), operand(top)));
            return true;
        }
        if (in_place.contains(word)) {
            in_place.at(word)(pop_array(), operand(top));
            return true;
        }
        const auto& x = std::get<Array>(top);
        if (reductions.contains(word)) {
            stack_.emplace_back(reductions.at(word)(x, next_axis(), here()));
        } else if (word == "cast") {
            stack_.emplace_back(cast(x, next_type()));
        } else if (word == "copy") {
            stack_.emplace_back(copy(copy(x, Device{}), device_));
        } else if (word == "reshape") {
            stack_.emplace_back(x.reshape(next_shape()));
        } else if (word == "rows") {
            const auto first = next<std::size_t>();
            stack_.emplace_back(x.rows(first, next<std::size_t>()));
        } else if (word == "mask") {
            stack_.emplace_back(boolean_mask(pop_array(), x));
        } else if (word == "matmul") {
            stack_.emplace_back(matmul(pop_array(), x, static_cast<Transpose>(next<int>())));
        } else if (word == "late") {  // The same, but its first extent is unknown.
            stack_.emplace_back(boolean_mask(x, full(storage_, {x.shape()[0]}, 1, DType::boolean, device_)));
        } else if (word == "assign=") {
            assign(pop_array(), x);
        } else if (word == "fill") {
            fill(x, next_number());
        } else if (word == "dup") {
            stack_.insert(stack_.end(), 2, x);
        } else if (word == "swap") {
            stack_.insert(stack_.end() - 1, x);
        } else if (word == "show") {
            shown_.push_back(x);
        } else {
            return false;
        }
        return true;
    }

    Engine engine_;
    Storage storage_{engine_};
    Device device_;
    std::vector<Value> stack_;
    std::vector<Array> shown_;
};

}  // namespace
}  // namespace rwflow::ops

int main(int count, char** arguments) try {
    std::ios::sync_with_stdio(false);
    if (count > 2) {
        const std::int64_t widest = std::string_view{arguments[2]} == "avx2" ? HWY_AVX2 : HWY_SSSE3;
        hwy::DisableTargets(widest - 1);  // Better targets have lower bits.
    }
    rwflow::ops::Machine machine{count > 1 ? arguments[1] : "cpu"};
    for (std::string word; std::cin >> word;) {
        machine.run(word);
    }
    machine.print();
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
