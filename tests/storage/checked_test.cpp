// `Options::checked_access`. What must end a process runs in a forked child.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <csignal>
#include <cstring>
#include <latch>
#include <numeric>

#include "storage/checked/stepping.hpp"
#include "storage/checked/windows.hpp"
#include "tests/storage/memory_spaces.hpp"
#include "tests/unit/scoped_state.hpp"

namespace rwflow::test {
namespace {

Options checked(Options options = {.schedule = Schedule::serial}) {
    options.checked_access = true;
    return options;
}

Buffer<int> filled(Storage& storage, std::string_view name, int value = 1, std::size_t count = 100) {
    Buffer<int> buffer = storage.buffer<int>(count, name);
    storage.push(fill(value), overwrite(buffer));
    return buffer;
}

void poke(const int* element, int value = 7) { *const_cast<volatile int*>(element) = value; }
int peek(const int* element) { return *static_cast<const volatile int*>(element); }

/// The message of the one operation that has failed, if that was with `BadAccess`.
std::string verdict(Engine& engine) {
    const auto error = caught([&] { engine.wait_all(); });
    const bool one = error && error->others() == 0;
    return one && caught<BadAccess>([&] { std::rethrow_exception(error->cause()); }) ? error->what() : "";
}

std::string place(int line) { return "checked_test.cpp:" + std::to_string(line); }

struct Ending {
    int signal = 0;
    std::string errors;
};

/// No other thread may be running.
Ending in_child(void (*main)()) {
    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    const pid_t child = fork();
    if (child == 0) {
        const rlimit no_core_file{};
        setrlimit(RLIMIT_CORE, &no_core_file);
        dup2(ends[1], STDERR_FILENO);
        static_cast<void>(std::signal(SIGSEGV, SIG_DFL));
        static_cast<void>(std::signal(SIGABRT, SIG_DFL));
        alarm(60);
        main();
        _exit(0);
    }
    close(ends[1]);
    Ending ending;
    for (char letter = 0; ::read(ends[0], &letter, 1) == 1;) {
        ending.errors += letter;
    }
    close(ends[0]);
    int status = 0;
    waitpid(child, &status, 0);
    ending.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    return ending;
}

const int* forbidden_page() {
    static void* const page = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return static_cast<const int*>(page);
}

using Action = struct sigaction;

Action segv_action() {
    Action action{};
    sigaction(SIGSEGV, nullptr, &action);
    return action;
}

std::size_t mapping_count() {
    std::ifstream maps{"/proc/self/maps"};
    return static_cast<std::size_t>(std::count(std::istreambuf_iterator<char>{maps}, {}, '\n'));
}

}  // namespace

TEST_CASE("a write through a read view fails its operation, and leaves the buffer alone", "[checked]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{checked(options)};
    Storage storage{engine};
    const Buffer<int> weights = filled(storage, "weights");
    const Buffer<int> out = storage.buffer<int>(1, "out");
    const int value = GENERATE(7, 1);  // Also one that changes nothing.
    const auto body = [value](View<const int> in, View<int>) {
        poke(&in[3], value);
        throw std::runtime_error{"a mere consequence"};
    };
    storage.push({.name = "scale"}, body, read(weights.slice(10, 20)), overwrite(out));
    const int line = __LINE__ - 1;

    const std::string message = verdict(engine);
    CHECK(contains(message, "at byte 52 it wrote to \"weights\" through a read view of operation \"scale\""));
    CHECK(contains(message, place(line)));
    CHECK(fails_with<BadAccess>([&] { storage.wait(out); }));
    CHECK(contents(storage, weights) == std::vector<int>(100, 1));
}

TEST_CASE("a view or pointer that is used after its operation fails the user, and names both", "[checked]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{checked(options)};
    Storage storage{engine};
    const Buffer<int> batch = filled(storage, "batch");
    const Buffer<int> made = storage.unsized<int>("made");
    const int* kept = nullptr;
    View<int> output;
    const auto keep = [&](View<int> view, Output<int> result) { kept = view.data(), output = result.allocate(5); };
    storage.push({.name = "keep"}, keep, write(batch), produce(made));
    const int line = __LINE__ - 1;
    engine.wait_all();

    // Though it declares the buffer itself.
    storage.push(
        {.name = "late"}, [&](View<const int>) { peek(kept + 2); }, read(batch));
    std::string message = verdict(engine);
    CHECK(contains(message, "operation \"late\""));
    CHECK(contains(message, "at byte 8 it used \"batch\" through a view of operation \"keep\""));
    CHECK(contains(message, place(line)));

    engine.push([&] { poke(kept); }, {}, {.name = "again, with no buffers"});
    CHECK(contains(verdict(engine), "again, with no buffers"));
    engine.push([&] { poke(&output[4]); }, {});
    CHECK(contains(verdict(engine), "at byte 16 it used \"made\""));
    CHECK(contents(storage, batch) == std::vector<int>(100, 1));
}

TEST_CASE("an access past a view's end fails its operation, to the element", "[checked]") {
    Engine engine{checked({.schedule = GENERATE(Schedule::serial, Schedule::threaded)})};
    Storage storage{engine};
    const bool watches = detail::stepping::is_possible();
    for (const std::size_t alignment_bytes : {std::size_t{4}, std::size_t{64}, 2 * mebi}) {
        for (const auto& [first, count] : {std::pair{0U, 1U}, {0U, 1024U}, {3U, 13U}, {1000U, 37U}, {0U, 1100U}}) {
            CAPTURE(alignment_bytes, first, count);
            const Buffer<int> all = storage.buffer<int>(1100, "all", alignment_bytes);
            storage.push([](View<int> view) { std::iota(view.begin(), view.end(), 1); }, overwrite(all));
            const Buffer<int> part = all.slice(first, count);
            const std::size_t end = first + count;
            const std::string expected =
                "at byte " + std::to_string(4 * end) + " it went past the end of a view of \"all\"";

            int last = 0, next = 0;
            std::uintptr_t address = 0;
            storage.push(
                [&](View<const int> in) {
                    address = reinterpret_cast<std::uintptr_t>(in.data());
                    last = peek(in.end() - 1), next = peek(in.end());
                },
                read(part));
            const std::string message = verdict(engine);
            if (watches || 4 * end % std::min<std::size_t>(alignment_bytes, getpagesize()) == 0) {
                CHECK(contains(message, expected));
            } else if (end < 1100) {
                CHECK(next == last + 1);
            }
            CHECK(last == static_cast<int>(end));
            CHECK(address % alignment_bytes == 4 * first % alignment_bytes);

            storage.push([](View<int> out) { poke(out.end(), -1); }, write(part));
            CHECK(contains(verdict(engine), expected));
            storage.clear_error(part);
            CHECK(std::ranges::count(contents(storage, all), -1) == 0);
        }
    }
}

TEST_CASE("any other access outside a view fails, or sees the buffer's own element", "[checked]") {
    Engine engine{checked()};
    Storage storage{engine};
    const Buffer<int> all = storage.buffer<int>(8000, "all");
    storage.push([](View<int> view) { std::iota(view.begin(), view.end(), 0); }, overwrite(all));
    const Buffer<int> part = all.slice(4000, 50);
    const int index = GENERATE(-4000, -1100, -1, 50, 70, 1100, 3999);
    const bool after_system_call = GENERATE(false, true);
    CAPTURE(index, after_system_call);

    int seen = 0;
    storage.push([&](View<const int> in) { after_system_call ? getppid() : 0, seen = peek(in.data() + index); },
                 read(part));
    const std::string side = index < 0 ? "went before the start" : "went past the end";
    const bool failed = contains(verdict(engine), side);
    CHECK((failed || seen == 4000 + index));
    CHECK((failed || std::abs(index) < getpagesize() / 4));

    storage.push([&](View<int> out) { after_system_call ? getppid() : 0, poke(out.data() + index, -1); }, write(part));
    const std::string message = verdict(engine);
    CHECK(contains(message, "at byte " + std::to_string(4 * (4000 + index)) + " it " + side));
    CHECK(contains(message, "The view has bytes 16000 to 16199."));
}

TEST_CASE("a stray read that is not found sees what has been written since the view began", "[checked]") {
    Engine engine{checked({.workers = 2})};
    Storage storage{engine};
    std::vector<int> mine(100, 1);
    const Buffer<int> all = GENERATE(false, true) ? storage.wrap(std::span{mine}) : filled(storage, "all");
    const Buffer<int> part = all.slice(20, 13);
    const int index = GENERATE(-1, 13);
    const Buffer<int> neighbour = all.slice(20 + index, 1);
    int seen = 0;
    const auto change = [&] { storage.push(fill(5), write(neighbour)), storage.wait(neighbour); };

    SECTION("by its own operation") {
        storage.push(
            [&](View<const int> in, View<int> out) { getppid(), poke(out.data(), 5), seen = peek(&in[0] + index); },
            read(part), write(neighbour));
    }
    SECTION("while its body waits") {
        storage.push([&](View<int> own) { getppid(), change(), seen = peek(own.data() + index); }, write(part));
    }
    SECTION("while its operation is unsettled") {
        std::promise<std::pair<Completion, View<const int>>> handed;
        storage.push_async(
            [&](Completion done, View<const int> in) {
                handed.set_value({std::move(done), in});
            },
            read(part));
        auto [done, in] = handed.get_future().get();
        change();
        seen = peek(in.data() + index);
        done.finish();
        engine.wait_all();
    }
    SECTION("under a guard") {
        const auto guard = storage.host_read(part);
        change();
        seen = peek(guard.data() + index);
    }
    CHECK_NOTHROW(engine.wait_all());
    CHECK(seen == 5);
}

TEST_CASE("a stray read that is not found sees the memory around a wrap", "[checked]") {
    Engine engine{checked()};
    Storage storage{engine};
    const auto page = static_cast<std::size_t>(getpagesize()) / sizeof(int);
    std::vector<int> mine(3 * page);
    std::iota(mine.begin(), mine.end(), 0);
    const std::size_t first = 2 * page - reinterpret_cast<std::uintptr_t>(mine.data()) / sizeof(int) % page;
    const auto guard = storage.host_read(storage.wrap(std::span{mine}.subspan(first, 13)));  // It starts a page.
    CHECK(peek(guard.data() + 13) == mine[first + 13]);
    CHECK(peek(guard.data() - 1) == mine[first - 1]);
}

TEST_CASE("a neighbour's write neither hides a stray write nor counts as one", "[checked]") {
    Engine engine{checked({.workers = 2})};
    Storage storage{engine};
    const Buffer<int> all = filled(storage, "all");
    const Buffer<int> between = all.slice(10, 10);
    const bool guilty = GENERATE(false, true);
    const auto body = [&](View<int> left, View<const int>) {
        getppid();
        guilty ? poke(left.end()) : void();
        storage.push(fill(7), write(between));
        storage.wait(between);
    };
    storage.push(body, write(all.slice(0, 10)), read(all.slice(20, 10)));
    const auto error = caught([&] { engine.wait_all(); });
    CHECK(guilty == (error && contains(error->what(), "at byte 40 it went past the end")));
    CHECK(guilty == error.has_value());
    CHECK(contents(storage, between) == std::vector<int>(10, 7));
}

TEST_CASE("system calls, the C library, hot loops and other threads may use a view's last bytes", "[checked]") {
    Engine engine{checked({.workers = 2})};
    Storage storage{engine};
    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    const Buffer<char> text = storage.buffer<char>(449), copy = storage.buffer<char>(449);
    storage.push([](View<char> out) { std::ranges::fill(out, 'x'), out[448] = 0; }, overwrite(text));
    std::array<std::size_t, 4> sizes{};
    storage.push([&](View<const char> in) { sizes[0] = std::strlen(in.data()); }, read(text));
    storage.push(
        [&](View<const char> in, View<char> out) {
            sizes[1] = std::vector<char>(mebi).size();
            sizes[2] = ::write(ends[1], in.data(), in.size());
            sizes[3] = ::read(ends[0], out.data(), out.size());
        },
        read(text), overwrite(copy));
    const Buffer<int> counts = filled(storage, "counts", 0, 3);
    storage.push(
        [](View<int> out) {
            while (peek(out.data()) < 100'000) {
                poke(out.data(), peek(out.data()) + 1);
            }
        },
        write(counts));
    storage.push([](View<int> out) { std::jthread{[&] { ++out[1]; }}.join(); }, write(counts));
    storage.push([](View<int> out) { parallel_for(0, 3, [&](std::size_t index) { ++out[index]; }); }, write(counts));
    CHECK_NOTHROW(engine.wait_all());
    CHECK(sizes == std::array<std::size_t, 4>{448, mebi, 449, 449});
    CHECK(contents(storage, copy) == contents(storage, text));
    CHECK(contents(storage, counts) == std::vector{100'001, 2, 1});
    close(ends[0]), close(ends[1]);
}

TEST_CASE("of readers that run together, only the one that writes fails", "[checked]") {
    Engine engine{checked({.workers = 3})};
    Storage storage{engine};
    const Buffer<int> shared = filled(storage, "shared");
    std::latch started{3}, written{1};
    std::atomic<int> seen{0};
    for (const bool guilty : {false, true, false}) {
        const auto body = [&, guilty](View<const int> in) {
            started.arrive_and_wait();
            if (guilty) {
                poke(in.data());
                written.count_down();
            } else {
                written.wait();
                seen += peek(in.data());
            }
        };
        storage.push({.name = guilty ? "guilty" : "innocent"}, body, read(shared));
    }
    CHECK(contains(verdict(engine), "guilty"));
    CHECK(seen == 2);
}

TEST_CASE("threads of a parallel_for, and those of an asynchronous operation, fail their operation", "[checked]") {
    Engine engine{checked({.workers = 4})};
    Storage storage{engine};
    const Buffer<int> data = filled(storage, "data", 1, 10000);
    const int* kept = nullptr;
    storage.push(
        [&](View<const int> in) {
            kept = in.data();
            parallel_for(0, in.size(), [&](std::size_t index) { poke(&in[index]); });
        },
        read(data));
    CHECK(contains(verdict(engine), "wrote to \"data\""));
    engine.push([&] { parallel_for(0, 10000, [&](std::size_t index) { peek(kept + index); }); }, {});
    CHECK(contains(verdict(engine), "used \"data\""));

    std::promise<std::tuple<Completion, View<const int>, View<int>>> handed;
    const Buffer<int> out = filled(storage, "out");
    const bool guilty = GENERATE(false, true);
    storage.push_async(
        [&](Completion done, View<const int> in, View<int> result) {
            handed.set_value({std::move(done), in, result});
        },
        read(data), write(out));
    auto [done, in, result] = handed.get_future().get();
    poke(guilty ? in.data() : result.data());
    done.finish();
    if (guilty) {
        CHECK(contains(verdict(engine), "wrote to \"data\""));
    } else {
        CHECK(contents(storage, out)[0] == 7);
    }
}

TEST_CASE("views of one operation that overlap share their bytes", "[checked]") {
    Engine engine{checked()};
    Storage storage{engine};
    const Buffer<int> all = filled(storage, "all");
    const Buffer<int> middle = all.slice(40, 20);
    bool shared = false;
    storage.push([&](View<const int> in, View<int> part) { part[0] = 5, shared = peek(&in[40]) == 5; }, read(all),
                 write(middle));
    CHECK(contents(storage, all)[40] == 5);
    CHECK(shared);

    const std::size_t index = GENERATE(39, 60);
    storage.push([&](View<const int> in, View<int>) { poke(&in[index]); }, read(all), write(middle));
    CHECK(contains(verdict(engine), std::string{"\"all\" changed while it was declared as read, within bytes "} +
                                        (index == 39 ? "0 to 159" : "240 to 399")));
    CHECK(contents(storage, all.slice(index, 1))[0] == 1);
}

TEST_CASE("correct programs notice nothing", "[checked]") {
    ON_EVERY_EXECUTOR(options);
    Engine engine{checked(options)};
    Storage storage{engine};

    const Buffer<char> text = storage.buffer<char>(26, "text", 2 * mebi);
    for (char letter = 'a'; const Buffer<char>& part : text.split(26)) {  // All on one page.
        storage.push(fill(letter++), overwrite(part));
    }
    const auto guard = storage.host_read(text);
    CHECK(std::string_view{guard.data(), guard.size()} == "abcdefghijklmnopqrstuvwxyz");
    CHECK(reinterpret_cast<std::uintptr_t>(guard.data()) % (2 * mebi) == 0);

    // The operation lasts until its closure is destroyed, and a body that throws keeps what it has written.
    const Buffer<int> last = filled(storage, "last");
    int* kept = nullptr;
    storage.push([&, flush = on_destruction([&] { kept[0] = 2; })](View<int> view) { kept = view.data(); },
                 write(last));
    storage.push([](View<int> view) { view[1] = 3, throw std::range_error{"half done"}; }, write(last));
    CHECK(fails_with<std::range_error>([&] { engine.wait_all(); }));
    storage.clear_error(last);
    CHECK(contents(storage, last.slice(0, 3)) == std::vector{2, 3, 1});

    auto owned = std::make_unique<std::vector<char>>(mebi);  // Freed with the closure.
    const Buffer<char> wrapped = storage.wrap(std::span{*owned});
    storage.push([owned = std::move(owned)](View<const char>) {}, read(wrapped));

    storage.push(ignore, read(storage.buffer<int>(0)));
    CHECK_NOTHROW(engine.wait_all());
}

TEST_CASE("memory that others know stays where it is, and what is read of it is compared", "[checked]") {
    Engine engine{checked()};
    Storage storage{engine};
    std::vector<int> mine(10, 1);
    const Buffer<int> wrapped = storage.wrap(std::span{mine}, "mine");
    storage.push([&](View<int> view) { mine[0] = 2, view[1] = view[0] + 1; }, write(wrapped));
    engine.wait_all();
    CHECK(mine[1] == 3);
    storage.push([](View<const int> view) { poke(view.data()); }, read(wrapped));
    CHECK(contains(verdict(engine), "wrote to \"mine\""));
    storage.push([&](View<const int>) { mine[9] = 4; }, read(wrapped));
    CHECK(contains(verdict(engine), "\"mine\" changed"));

    Storage shared{engine, {.resource = shared_memory()}};
    shared.push([](View<const int> view) { poke(view.data()); }, read(filled(shared, "shared")));
    CHECK(contains(verdict(engine), "\"shared\" changed"));

    const Device near = storage.add_device({"near", host_memory(), std::memcpy, std::memcpy});
    storage.push(
        {.device = near}, [](View<const int> view) { poke(view.data()); }, read(filled(storage, "near")));
    CHECK(contains(verdict(engine), "\"near\" changed"));

    const Device far = add_far_device(storage, std::make_shared<FarMemory>());
    storage.push(
        {.device = far}, [](View<const int> in, View<int> out) { FarMemory::open(out)[0] = FarMemory::open(in)[0]; },
        read(filled(storage, "far", 9)), write(wrapped));
    CHECK(contents(storage, wrapped)[0] == 9);
}

TEST_CASE("a guard's view is checked like an operation's", "[checked]") {
    Engine engine{checked()};
    Storage storage{engine};
    const Buffer<int> loss = filled(storage, "loss");
    const int* kept = nullptr;
    {
        const auto guard = storage.host_read(loss);
        kept = guard.data();
        engine.push([&] { poke(kept); }, {});
        CHECK(contains(verdict(engine), "wrote to \"loss\" through a read view of the guard \"host_read\""));
    }
    engine.push([&] { peek(kept); }, {});
    CHECK(contains(verdict(engine), "used \"loss\" through a view of the guard \"host_read\""));
}

TEST_CASE("with no operation to fail, the process ends with the names", "[checked]") {
    const Ending outside = in_child([] {
        Engine engine{checked()};
        Storage storage{engine};
        const int* kept = nullptr;
        storage.push(
            {.name = "keep"}, [&](View<const int> view) { kept = view.data(); }, read(filled(storage, "batch")));
        engine.wait_all();
        peek(kept);
    });
    CHECK(outside.signal == SIGABRT);
    CHECK(contains(outside.errors, "used \"batch\" through a view of operation \"keep\""));

    const Ending crashed = in_child([] {
        Engine engine{checked()};
        Storage storage{engine};
        const int* kept = storage.host_read(filled(storage, "batch")).data();
        engine.push([&] { peek(kept), peek(forbidden_page()); }, {});
    });
    CHECK(crashed.signal == SIGSEGV);
    CHECK(contains(crashed.errors, "before it crashed, an operation used \"batch\""));

    const Ending sent = in_child([] {
        Engine engine{checked()};
        const Storage storage{engine};
        static_cast<void>(std::raise(SIGSEGV));
    });
    CHECK(sent.signal == SIGSEGV);
    CHECK(sent.errors.empty());
}

TEST_CASE("rule 15: the handler is there only while a storage checks, and passes on other faults", "[checked]") {
    static sigjmp_buf back;
    static const void* volatile seen = nullptr;
    const ScopedVariable unset{"RWFLOW_CHECKED_ACCESS", nullptr};
    Action before{}, own{};
    own.sa_sigaction = [](int, siginfo_t* info, void*) { seen = info->si_addr, siglongjmp(back, 1); };
    own.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &own, &before);
    {
        Engine plain{Options{.schedule = Schedule::serial}}, engine{checked()};
        const Storage unchecked{plain};
        CHECK(segv_action().sa_sigaction == own.sa_sigaction);
        std::optional<Storage> first{engine};
        const Storage second{engine};
        first.reset();
        CHECK(segv_action().sa_sigaction != own.sa_sigaction);
        if (sigsetjmp(back, 1) == 0) {
            peek(forbidden_page());
        }
        CHECK(seen == forbidden_page());
    }
    CHECK(segv_action().sa_sigaction == own.sa_sigaction);

    // A later handler stays. When that puts ours back, the next storage still removes it.
    Engine engine{checked()};
    std::optional<Storage> storage{engine};
    Action ours{}, later{};
    later.sa_handler = [](int) {};
    sigaction(SIGSEGV, &later, &ours);
    storage.reset();
    CHECK(segv_action().sa_handler == later.sa_handler);
    sigaction(SIGSEGV, &ours, nullptr);
    storage.emplace(engine);
    storage.reset();
    CHECK(segv_action().sa_sigaction == own.sa_sigaction);
    sigaction(SIGSEGV, &before, nullptr);
}

TEST_CASE("RWFLOW_CHECKED_ACCESS turns it on", "[checked]") {
    const auto run = [](const char* value) {
        const ScopedVariable variable{"RWFLOW_CHECKED_ACCESS", value};
        Engine engine{Options{.schedule = Schedule::serial}};
        Storage storage{engine};
        storage.push([](View<const int> view) { poke(view.data()); }, read(filled(storage, "a")));
        return verdict(engine);
    };
    CHECK(contains(run("1"), "wrote to \"a\""));
    CHECK(run("0").empty());
    CHECK(contains(message_of<std::invalid_argument>([&] { run("yes"); }), "RWFLOW_CHECKED_ACCESS is \"yes\""));
}

TEST_CASE("more views at once than there are windows still work, with a warning", "[checked]") {
    Options options = checked();
    LogBook log{options};
    Engine engine{options};
    Storage storage{engine};
    const Buffer<int> all = filled(storage, "all", 3, 8200);
    std::vector<detail::ViewAccess<const int>> parts;
    for (const Buffer<int>& part : all.split(8200)) {
        parts.push_back(read(part));
    }
    std::ptrdiff_t right = 0;
    const auto is_right = [](View<const int> view) { return view[0] == 3; };
    storage.push([&](const std::vector<View<const int>>& views) { right = std::ranges::count_if(views, is_right); },
                 parts);
    engine.wait_all();
    CHECK(right == 8200);
    CHECK(contains(log.text(), "checked access has no room"));
}

TEST_CASE("a long run keeps a bounded number of names, addresses and mappings", "[checked]") {
    const auto page_bytes = static_cast<std::size_t>(getpagesize());
    // Eight windows to a chunk, and ten chunks.
    detail::Windows windows{{.named = 20, .chunk_bytes = 24 * page_bytes, .reserved_bytes = 240 * page_bytes}};
    const std::array<std::byte, 1> original{};
    const detail::Window* lasting = windows.open({}, original, {});
    std::vector<const void*> addresses;
    addresses.reserve(2000);
    const std::size_t mappings = mapping_count();
    while (addresses.size() < 2000) {
        detail::Window* window = windows.open({}, original, {});
        window->bytes[0] = std::byte{1};
        addresses.push_back(window->bytes.data());
        windows.end(*window);
    }
    CHECK(mapping_count() < mappings + 40);
    CHECK(windows.find(lasting->bytes.data()) == lasting);
    CHECK(windows.find(addresses[2000 - 20]) != nullptr);
    CHECK(windows.find(addresses[2000 - 21]) == nullptr);
    CHECK(windows.covers(addresses[2000 - 64]));
    std::ranges::sort(addresses);
    addresses.erase(std::unique(addresses.begin(), addresses.end()), addresses.end());
    const auto kept = std::ranges::count_if(addresses, [&](const void* each) { return windows.covers(each); });
    CHECK(kept <= 80);
}

}  // namespace rwflow::test
