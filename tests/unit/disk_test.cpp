// Spill files and data files, without a storage. The linker sends the library's calls of open, pread and pwrite
// through this file, which can count them and make them misbehave.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdarg>
#include <future>
#include <random>
#include <rwflow/storage.hpp>
#include <thread>

#include "engine/base/settings.hpp"
#include "storage/disk/data_file.hpp"
#include "storage/disk/spill_file.hpp"
#include "tests/unit/scoped_state.hpp"

namespace rwflow::test::disk {

/// What the system does to the calls of one thread.
struct System {
    bool lacks_tmpfile = false;
    bool stutters = false;  // Every other call is interrupted, and the rest move three bytes.
    int error = 0;
    int calls = 0;

    // Returns false if the call fails.
    bool lets_pass(std::size_t& size_bytes) noexcept {
        size_bytes = stutters ? std::min<std::size_t>(size_bytes, 3) : size_bytes;
        errno = ++calls % 2 == 1 && stutters ? EINTR : error;
        return errno == 0;
    }
};
thread_local System mock;

// NOLINTBEGIN(readability-identifier-naming): the linker chooses these names.
extern "C" {
ssize_t __real_pread64(int, void*, std::size_t, off_t);
ssize_t __real_pwrite64(int, const void*, std::size_t, off_t);
int __real_open64(const char*, int, ...);

ssize_t __wrap_pread64(int descriptor, void* into, std::size_t size_bytes, off_t offset) {
    return mock.lets_pass(size_bytes) ? __real_pread64(descriptor, into, size_bytes, offset) : -1;
}
ssize_t __wrap_pwrite64(int descriptor, const void* from, std::size_t size_bytes, off_t offset) {
    return mock.lets_pass(size_bytes) ? __real_pwrite64(descriptor, from, size_bytes, offset) : -1;
}
int __wrap_open64(const char* path, int flags, ...) {
    const bool is_nameless = (flags & O_TMPFILE) == O_TMPFILE;
    std::va_list more;
    va_start(more, flags);
    const mode_t mode = is_nameless || (flags & O_CREAT) != 0 ? va_arg(more, mode_t) : 0;
    va_end(more);
    errno = EOPNOTSUPP;
    return is_nameless && mock.lacks_tmpfile ? -1 : __real_open64(path, flags, mode);
}
}
// NOLINTEND(readability-identifier-naming)

namespace {

using detail::DataFile;
using detail::DiskFaults;
using detail::Extent;
using detail::Region;
using detail::SpillFile;
using Bytes = std::vector<std::byte>;
namespace fs = std::filesystem;

constexpr std::size_t megabyte = 1U << 20U;

struct Disk {
    Disk() { mock = {}; }
    Disk(const Disk&) = delete;
    ~Disk() { mock = {}; }

    // The entries of /proc/self/fd that lead into the folder.
    [[nodiscard]] std::vector<fs::path> open_files() const {
        std::vector<fs::path> found;
        for (const fs::directory_entry& entry : fs::directory_iterator{"/proc/self/fd"}) {
            if (std::error_code gone; fs::read_symlink(entry, gone).parent_path() == fs::canonical(directory)) {
                found.push_back(entry);
            }
        }
        return found;
    }
    [[nodiscard]] struct stat spill_status() const {
        struct stat status {};
        REQUIRE(stat(open_files().at(0).c_str(), &status) == 0);
        return status;
    }

    const ScratchFolder folder;
    const std::string directory = folder.path();
    const std::string path = directory + "/data";
};

Bytes pattern(std::size_t size_bytes, std::size_t seed) {
    Bytes bytes(size_bytes);
    for (std::size_t at = 0; at < size_bytes; ++at) {
        bytes[at] = static_cast<std::byte>((at + 1) * (2 * seed + 1) % 251);
    }
    return bytes;
}

Extent spilled(SpillFile& file, const Bytes& bytes) {
    const Extent extent = file.take(bytes.size());
    file.write(extent, 0, bytes);
    return extent;
}

Bytes contents(SpillFile& file, const Extent& extent) {
    Bytes bytes(extent.size_bytes);
    file.read(extent, 0, bytes);
    return bytes;
}

Bytes contents(const DataFile& file) {
    Bytes bytes(file.size_bytes());
    file.read(0, bytes);
    return bytes;
}

// Whether `call` throws a `DiskError` with this code and path, whose message has the path and `words`.
bool fails(const std::function<void()>& call, int code, const std::string& path, std::string_view words) {
    try {
        call();
    } catch (const DiskError& error) {
        UNSCOPED_INFO(error.what());
        return error.code().value() == code && error.path() == path && contains(error.what(), '"' + path + '"') &&
               contains(error.what(), words);
    }
    return false;
}

// Runs `body` in a child, once `in_parent` has returned. Returns the child's status, which is 0 if `body` was true.
int forked(
    const std::function<bool()>& body, const std::function<void()>& in_parent = [] {}) {
    std::array<int, 2> gate{};
    const pid_t child = pipe(gate.data()) == 0 ? fork() : -1;
    close(gate[child == 0 ? 1 : 0]);
    if (char none = 0; child == 0) {
        alarm(60);
        [&]() noexcept { _exit(::read(gate[0], &none, 1) == 0 && body() ? 0 : 1); }();
    }
    in_parent();
    close(gate[1]);
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

}  // namespace

TEST_CASE_METHOD(Disk, "a spill file is private, nameless and closed on exec", "[disk]") {
    mock.lacks_tmpfile = GENERATE(false, true);
    {
        SpillFile file{directory};
        const Bytes bytes = pattern(5000, 1);
        CHECK(contents(file, spilled(file, bytes)) == bytes);
        REQUIRE(open_files().size() == 1);
        CHECK(contains(fs::read_symlink(open_files()[0]).string(), "rwflow-spill") == mock.lacks_tmpfile);
        CHECK((spill_status().st_mode & 0777U) == 0600);
        CHECK(spill_status().st_nlink == 0);
        CHECK(fcntl(std::stoi(open_files()[0].filename()), F_GETFD) == FD_CLOEXEC);
    }
    CHECK(open_files().empty());
    const int status = forked([&] {
        SpillFile file{directory};
        spilled(file, pattern(5000, 1));
        return raise(SIGKILL) == 0;
    });
    CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    CHECK(fs::is_empty(directory));
}

TEST_CASE_METHOD(Disk, "what a process without stdout prints does not land in a spill file", "[disk]") {
    CHECK(forked([&] {
              close(STDOUT_FILENO);
              const SpillFile file{directory};
              return ::write(STDOUT_FILENO, "x", 1) < 0;
          }) == 0);
}

TEST_CASE_METHOD(Disk, "a spill directory that cannot be used is refused, and one in memory draws a warning",
                 "[disk]") {
    folder.write("/data", "x");
    CHECK(fails([&] { SpillFile{directory + "/none"}; }, ENOENT, directory + "/none", "No such file or directory"));
    CHECK(fails([&] { SpillFile{path}; }, ENOTDIR, path, "Not a directory"));
    fs::permissions(directory, fs::perms::owner_read | fs::perms::owner_exec);
    CHECK(forked([&] {
              return (geteuid() != 0 || seteuid(65534) == 0) &&
                     fails([&] { SpillFile{directory}; }, EACCES, directory, "Permission denied");
          }) == 0);
    fs::permissions(directory, fs::perms::owner_all);
    if (access("/dev/shm", W_OK) == 0) {
        CHECK(contains(SpillFile{"/dev/shm"}.warning(), "\"/dev/shm\" is in memory (tmpfs)"));
    }
}

TEST_CASE_METHOD(Disk, "extents keep their bytes under several threads, and the file stays near the live size",
                 "[disk]") {
    constexpr std::size_t threads = 3;
    constexpr std::size_t slots = 32;
    constexpr std::size_t largest_bytes = 2000;
    SpillFile file{directory};
    const auto churn = [&](std::size_t seed) {
        std::mt19937 random{static_cast<unsigned>(seed)};
        std::array<std::pair<Extent, Bytes>, slots> held;
        bool intact = true;
        for (int turn = 0; turn < 1000; ++turn) {
            auto& [extent, bytes] = held[random() % slots];
            intact &= contents(file, extent) == bytes;
            file.give_back(extent);
            bytes = pattern(random() % largest_bytes, random());
            extent = spilled(file, bytes);
        }
        return intact;
    };
    std::array<std::future<bool>, threads> results;
    for (std::size_t index = 0; index < threads; ++index) {
        results[index] = std::async(std::launch::async, churn, index);
    }
    CHECK(std::ranges::count(results, true, &std::future<bool>::get) == threads);
    CHECK(static_cast<std::size_t>(spill_status().st_size) < threads * slots * largest_bytes * 3 / 4);
}

TEST_CASE_METHOD(Disk, "freed neighbours join, and their room goes back to the file system", "[disk]") {
    SpillFile file{directory};
    const Bytes bytes = pattern(megabyte + 100, 1);
    std::vector<Extent> extents(22);
    std::ranges::generate(extents, [&] { return spilled(file, bytes); });
    CHECK(static_cast<std::size_t>(spill_status().st_blocks) * 512 > 21 * megabyte);
    const Bytes small = pattern(10, 2);
    const Extent last = spilled(file, small);
    extents.push_back(file.take(12 * megabyte));
    for (const std::size_t first : {2, 1}) {
        for (std::size_t index = first; index < extents.size(); index += 2) {
            file.give_back(extents[index]);
        }
    }
    file.give_back(file.take(16 * megabyte));
    CHECK(static_cast<std::size_t>(spill_status().st_blocks) * 512 < 2 * megabyte);
    CHECK((contents(file, extents[0]) == bytes));
    CHECK(contents(file, last) == small);
    CHECK(file.take(21 * bytes.size()).offset == bytes.size());
}

TEST_CASE_METHOD(Disk, "interrupted and partial transfers are completed", "[disk]") {
    SpillFile spill{directory};
    const DataFile data{path, {.count = 100}};
    const Bytes bytes = pattern(100, 1);
    mock.stutters = true;
    data.write(0, bytes);
    CHECK(contents(data) == bytes);
    CHECK(contents(spill, spilled(spill, bytes)) == bytes);
    CHECK(mock.calls == 4 * 2 * 34);
}

TEST_CASE_METHOD(Disk, "an error of the system names the path and the cause, and harms no other extent", "[disk]") {
    SpillFile spill{directory};
    const DataFile data{path, {.count = 100}};
    const Bytes bytes = pattern(100, 1);
    const Extent kept = spilled(spill, bytes);
    mock.error = ENOSPC;
    CHECK(fails([&] { spilled(spill, bytes); }, ENOSPC, directory, "No space left on device. Make room"));
    CHECK(fails([&] { data.write(0, bytes); }, ENOSPC, path, "No space left on device. Make room"));
    mock.error = EIO;
    CHECK(fails([&] { contents(spill, kept); }, EIO, directory, "Input/output error"));
    CHECK(fails([&] { contents(data); }, EIO, path, "Input/output error"));
    mock.error = 0;
    CHECK(contents(spill, kept) == bytes);
}

TEST_CASE_METHOD(Disk, "the limit on the size of files gives an error, not a signal", "[disk]") {
    const DataFile data{path, {.count = 2000}};
    CHECK(forked([&] {
              const rlimit limit{1000, 1000};
              setrlimit(RLIMIT_FSIZE, &limit);
              SpillFile spill{directory};
              const std::string other = directory + "/other";
              const auto write_data = [&] { DataFile{path, {}}.write(0, pattern(2000, 1)); };
              const auto create = [&] { DataFile{other, {.count = 2000}}; };
              return fails([&] { spilled(spill, pattern(2000, 1)); }, EFBIG, directory, "ulimit -f") &&
                     fails(write_data, EFBIG, path, "ulimit -f") && fails(create, EFBIG, other, "cannot extend") &&
                     !fs::exists(other);
          }) == 0);
}

TEST_CASE_METHOD(Disk, "injected faults hit the reads and writes that have their numbers", "[disk]") {
    const ScopedVariable variable{"RWFLOW_FAULTS",
                                  "disk_full=2,write_error=5,read_error=1,short_read=4,disk_failures=2"};
    const Options options = detail::resolve_options({});
    DiskFaults faults{options.faults};
    SpillFile spill{directory, &faults};
    const DataFile data{path, {.count = 100}, &faults};
    const Bytes bytes = pattern(100, 1);
    const Extent extent = spilled(spill, bytes);
    CHECK(fails([&] { spilled(spill, bytes); }, ENOSPC, directory, "No space left on device (injected fault)"));
    CHECK(fails([&] { data.write(0, bytes); }, ENOSPC, path, "(injected fault)"));
    data.write(0, bytes);
    CHECK(fails([&] { spilled(spill, bytes); }, EIO, directory, "Input/output error (injected fault)"));
    CHECK(fails([&] { contents(spill, extent); }, EIO, directory, "Input/output error (injected fault)"));
    CHECK(fails([&] { contents(data); }, EIO, path, "Input/output error (injected fault)"));
    CHECK(contents(data) == bytes);
    CHECK(fails([&] { contents(data); }, EIO, path, "it ends before byte 50 (injected fault)"));
    CHECK(fails([&] { contents(spill, extent); }, EIO, directory, "it ends before byte 50"));
    CHECK(contents(spill, extent) == bytes);
}

TEST_CASE_METHOD(Disk, "a forked child reads what was spilled, and writes only a file of its own", "[disk]") {
    SpillFile file{directory};
    const Bytes bytes = pattern(100, 1);
    const Extent changed = spilled(file, bytes);
    const Extent dropped = spilled(file, bytes);
    const auto change = [&](Bytes& expected, std::size_t offset) {
        const Bytes part = pattern(20, offset);
        file.write(changed, offset, part);
        std::ranges::copy(part, expected.data() + offset);
        return contents(file, changed) == expected;
    };
    CHECK(forked([&] {
              Bytes expected = bytes;
              file.give_back(dropped);
              const Extent reused = spilled(file, pattern(100, 2));
              const auto in_grandchild = [&] {
                  return change(expected, 55) && contents(file, reused) == pattern(100, 2);
              };
              return change(expected, 40) && forked(in_grandchild) == 0 && change(expected, 0);
          }) == 0);
    CHECK(contents(file, changed) == bytes);
    CHECK(contents(file, dropped) == bytes);
}

TEST_CASE_METHOD(Disk, "a forked child cannot read an extent that its parent has rewritten or reused", "[disk]") {
    SpillFile file{directory};
    const Bytes bytes = pattern(100, 1);
    const Extent rewritten = spilled(file, bytes);
    const Extent reused = spilled(file, bytes);
    const Extent kept = spilled(file, bytes);
    const auto in_parent = [&] {
        file.write(rewritten, 99, pattern(1, 2));
        file.give_back(reused);
        CHECK(spilled(file, pattern(100, 3)).offset == reused.offset);
    };
    const auto in_child = [&] {
        const bool refused = fails([&] { contents(file, rewritten); }, ESTALE, directory, "forked") &&
                             fails([&] { contents(file, reused); }, ESTALE, directory, "forked");
        file.write(rewritten, 0, bytes);
        return refused && contents(file, kept) == bytes && contents(file, rewritten) == bytes;
    };
    CHECK(forked(in_child, in_parent) == 0);
}

TEST_CASE_METHOD(Disk, "a data file is created or extended for its count, and never shortened", "[disk]") {
    CHECK(fails([&] { DataFile{path, {}}; }, ENOENT, path, "To create it"));
    CHECK(fails([&] { DataFile{path, {.read_only = true, .count = 1}}; }, ENOENT, path, "No such file"));
    CHECK(DataFile{path, {.count = 0}}.size_bytes() == 0);
    DataFile{path, {.count = 3, .element_bytes = 4}}.write(0, pattern(12, 1));
    const DataFile longer{path, {.offset_bytes = 10, .count = 2, .element_bytes = 4}};
    longer.write(4, pattern(2, 2));
    CHECK(DataFile{path, {.count = 1}}.size_bytes() == 1);

    Bytes expected = pattern(12, 1);
    expected.resize(18);
    std::ranges::copy(pattern(2, 2), &expected[14]);
    CHECK(contents(DataFile{path, {.read_only = true}}) == expected);
    CHECK(contents(DataFile{path, {.offset_bytes = 10, .element_bytes = 8}}) ==
          Bytes(&expected[10], &expected[17] + 1));
    CHECK(DataFile{path, {.offset_bytes = 18}}.size_bytes() == 0);
}

TEST_CASE_METHOD(Disk, "a file that cannot stand for a buffer is refused", "[disk]") {
    folder.write("/data", "0123456789");
    const bool read_only = GENERATE(false, true);
    const auto refused = [&](const std::string& name, detail::DataFileOptions options, int code, const char* words) {
        options.read_only = read_only;
        return fails([&] { DataFile{name, options}; }, code, name, words);
    };
    CHECK(refused(path, {.element_bytes = 4}, EINVAL, "10 bytes from offset 0 are no whole number of elements of 4"));
    CHECK(refused(path, {.offset_bytes = 11}, EINVAL, "it has 10 bytes, and the offset is 11"));
    CHECK((!read_only || refused(path, {.offset_bytes = 3, .count = 8}, EINVAL, "need 11")));
    CHECK(refused(directory, {}, EISDIR, "Is a directory"));
    REQUIRE(mkfifo((directory + "/pipe").c_str(), 0600) == 0);
    CHECK(refused(directory + "/pipe", {.count = 1}, EINVAL, "it is a pipe or a device"));
    CHECK_THROWS_AS((DataFile{path + std::string(1, '\0') + "more", {}}), DiskError);
    CHECK_THROWS_AS((DataFile{path, {.count = SIZE_MAX / 4 + 1, .element_bytes = 4}}), std::length_error);
    CHECK_THROWS_AS((DataFile{path, {.offset_bytes = SIZE_MAX, .count = 2}}), std::length_error);
    CHECK(fs::file_size(path) == 10);
    CHECK(open_files().empty());
}

TEST_CASE_METHOD(Disk, "a data file is not written if it is read-only, inherited or shortened", "[disk]") {
    const DataFile file{path, {.count = 100}};
    const Bytes bytes = pattern(100, 1);
    file.write(0, bytes);
    CHECK(fails([&] { DataFile{path, {.read_only = true}}.write(0, pattern(1, 2)); }, EPERM, path, "read-only"));
    CHECK(forked([&] {
              return fails([&] { file.write(0, pattern(1, 2)); }, EPERM, path, "forked") && contents(file) == bytes;
          }) == 0);
    CHECK(contents(file) == bytes);
    fs::resize_file(path, 40);
    CHECK(fails([&] { file.write(90, pattern(10, 2)); }, EIO, path, "shortened it to 40 bytes"));
    CHECK(fails([&] { contents(file); }, EIO, path, "it ends before byte 40"));
}

TEST_CASE_METHOD(Disk, "a box is read in few calls, and written without touching its gaps", "[disk]") {
    struct Case {
        std::array<Region::Dimension, 2> view;
        std::size_t run_bytes;
        int reads;
    };
    const DataFile file{path, {.offset_bytes = 7, .count = megabyte}};
    Bytes expected = pattern(megabyte, 1);
    file.write(0, expected);
    for (const auto& [view, run_bytes, reads] : {Case{{{{1000, 1000}, {0, 1}}}, 8, 4},        // A column.
                                                 Case{{{{100'000, 5}, {64, 10}}}, 16, 5},     // Planes far apart.
                                                 Case{{{{400'000, 2}, {0, 1}}}, 300'000, 2},  // Long runs.
                                                 Case{{{{30, 2}, {20, 3}}}, 4, 2}}) {         // Rows that interleave.
        const Region box = Region::box(13, run_bytes, view);
        Bytes gathered;
        std::vector<detail::CopyPiece> pieces;
        box.for_each_run([&](auto run) {
            pieces.push_back({run.begin, gathered.size(), box.run_bytes});
            gathered.insert(gathered.end(), &expected[run.begin], &expected[run.end]);
        });
        Bytes packed(gathered.size());
        mock.calls = 0;
        file.read(pieces, packed.data());
        CHECK(mock.calls == reads);
        CHECK((packed == gathered));

        packed = pattern(packed.size(), run_bytes);
        for (detail::CopyPiece& piece : pieces) {
            std::swap(piece.from, piece.to);
            std::copy_n(&packed[piece.from], piece.size_bytes, &expected[piece.to]);
        }
        file.write(pieces, packed.data());
        CHECK((contents(file) == expected));
    }
}

TEST_CASE_METHOD(Disk, "a storage reads the rows of a tile together", "[disk]") {
    Engine engine{{.schedule = Schedule::serial}};
    Storage storage{engine, {.budget_bytes = 4096}};
    const auto grid = storage.file<char, 2>(path, {256, 256});
    CHECK(storage.host_read(grid.box({0, 8}, {256, 8}))(255, 8) == 0);
    CHECK(mock.calls == 1);
}

TEST_CASE_METHOD(Disk, "two openings of a file conflict if they share a byte that one may write", "[disk]") {
    const DataFile first{path, {.count = 100}};
    const DataFile rest{path, {.offset_bytes = 100, .count = 100}};
    fs::create_hard_link(path, directory + "/link");
    const DataFile linked{directory + "/link", {.read_only = true, .offset_bytes = 99}};
    CHECK(first.conflicts_with(linked));
    CHECK(linked.conflicts_with(rest));
    CHECK_FALSE(first.conflicts_with(rest));
    CHECK_FALSE(linked.conflicts_with(DataFile{path, {.read_only = true}}));
    CHECK_FALSE(first.conflicts_with(DataFile{directory + "/other", {.count = 100}}));
}

}  // namespace rwflow::test::disk
