// The only file that includes libarchive.
#include "ops/io/unpack.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <clocale>
#include <memory>
#include <new>
#include <stdexcept>
#include <vector>

#include "engine/base/scope_exit.hpp"
#include "engine/base/text.hpp"
#include "ops/io/file_names.hpp"

namespace rwflow::detail {
namespace {

class ArchiveReader {
public:
    ArchiveReader(std::string_view packed, const FileKind& kind)
        : handle_{archive_read_new(), archive_read_free},
          what_{std::string{kind.name} + (kind.family == FileKind::Family::archive ? " archive" : " data")} {
        if (!handle_) {
            throw std::bad_alloc{};
        }
        // One layer at a time, so that a compressed stream is read up to its checksum.
        if (kind.family == FileKind::Family::archive) {
            archive_read_support_format_tar(handle_.get());
            archive_read_support_format_zip(handle_.get());
            archive_read_support_format_7zip(handle_.get());
        } else {
            archive_read_support_format_raw(handle_.get());
            archive_read_support_filter_xz(handle_.get());
            archive_read_support_filter_bzip2(handle_.get());
            archive_read_support_filter_zstd(handle_.get());
            archive_read_support_filter_lz4(handle_.get());
        }
        if (archive_read_open_memory(handle_.get(), packed.data(), packed.size()) != ARCHIVE_OK) {
            fail();
        }
    }

    [[nodiscard]] const std::string& what() const noexcept { return what_; }

    /// Moves to the next file that is no clutter, and returns its name.
    std::optional<std::string> next_file() {
        for (archive_entry* entry = nullptr;;) {
            const int status = archive_read_next_header(handle_.get(), &entry);
            if (status == ARCHIVE_EOF) {
                return std::nullopt;
            }
            if (status != ARCHIVE_OK && status != ARCHIVE_WARN) {  // It warns of a name that it cannot convert.
                fail();
            }
            const char* name = archive_entry_pathname(entry);
            const std::filesystem::path path{name != nullptr ? name : ""};
            if (archive_entry_filetype(entry) == AE_IFREG && std::none_of(path.begin(), path.end(), is_clutter)) {
                return path.string();
            }
        }
    }

    std::string read_file(std::size_t limit_bytes) {
        constexpr std::size_t step_bytes = std::size_t{64} << 10;
        for (std::string content;;) {
            const std::size_t size = content.size();
            content.resize(size + step_bytes);
            const la_ssize_t count = archive_read_data(handle_.get(), content.data() + size, step_bytes);
            if (count < 0) {
                fail();
            }
            content.resize(size + static_cast<std::size_t>(count));
            if (content.size() > limit_bytes) {
                throw std::invalid_argument{"it unpacks to more than " + limit_text(limit_bytes)};
            }
            if (count == 0) {
                return content;
            }
        }
    }

private:
    [[noreturn]] void fail() const {
        if (archive_read_has_encrypted_entries(handle_.get()) > 0) {
            throw std::invalid_argument{"its " + what_ + " needs a password. Unpack it first."};
        }
        const char* cause = archive_error_string(handle_.get());
        throw std::invalid_argument{"its " + what_ + " is truncated or damaged" +
                                    (cause != nullptr ? " (libarchive: " + quote(cause) + ")" : "") +
                                    ". Copy it again."};
    }

    std::unique_ptr<archive, int (*)(archive*)> handle_;
    std::string what_;
};

std::vector<std::string> files_in(ArchiveReader& reader) {
    std::vector<std::string> names;
    while (std::optional<std::string> name = reader.next_file()) {
        names.push_back(std::move(*name));
    }
    return names;
}

void check_one_file(ArchiveReader reader) {
    const std::vector<std::string> names = files_in(reader);
    if (names.size() == 1) {
        return;
    }
    if (names.empty()) {
        throw std::invalid_argument{"it is a " + reader.what() + " with no file in it. Give the file itself."};
    }
    if (std::ranges::count(names, "[Content_Types].xml") + std::ranges::count(names, "META-INF/manifest.xml") > 0) {
        throw std::invalid_argument{"it is an Office document. Save it as CSV or plain text."};
    }
    throw std::invalid_argument{"it is a " + reader.what() + " of " + std::to_string(names.size()) +
                                " files, such as " + quote(names[0]) + " and " + quote(names[1]) +
                                ". Unpack it, and give the file that you mean."};
}

}  // namespace

std::string unpack(std::string_view packed, const FileKind& kind, std::size_t limit_bytes) {
    // libarchive converts names to the thread's locale, and loses those that the locale cannot spell.
    static auto* const utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    const ScopeExit restore{[before = uselocale(utf8)] { uselocale(before); }};

    if (kind.family == FileKind::Family::archive) {
        check_one_file({packed, kind});
    }
    ArchiveReader reader{packed, kind};
    reader.next_file();
    return reader.read_file(limit_bytes);
}

std::string limit_text(std::size_t limit_bytes) {
    constexpr std::size_t mebibyte = std::size_t{1} << 20;
    return (limit_bytes % mebibyte == 0 ? std::to_string(limit_bytes / mebibyte) + " MiB"
                                        : std::to_string(limit_bytes) + " bytes") +
           ", which is the limit";
}

}  // namespace rwflow::detail
