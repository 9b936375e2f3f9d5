#include "ops/io/file_kind.hpp"

#include <algorithm>
#include <array>

#include "ops/io/file_names.hpp"

namespace rwflow::detail {
namespace {

using namespace std::string_view_literals;
using Family = FileKind::Family;

struct Signature {
    std::size_t offset;
    std::string_view mark;
    FileKind kind;
};

// A tar archive starts with a name, which may look like any other signature, so tar comes first.
constexpr auto signatures = std::to_array<Signature>({
    {257, "ustar\0"sv, {Family::archive, "tar"}},
    {257, "ustar  \0"sv, {Family::archive, "tar"}},
    {0, "\xff\xd8", {Family::picture, "JPEG"}},
    {0, "\x89PNG", {Family::picture, "PNG"}},
    {0, "GIF8", {Family::picture, "GIF"}},
    {8, "WEBPVP8", {Family::picture, "WebP"}},
    {4, "ftyphei", {Family::picture, "HEIF"}},
    {4, "ftypmif", {Family::picture, "HEIF"}},
    {4, "ftypavi", {Family::picture, "AVIF"}},
    {0, "II*\0"sv, {Family::picture, "TIFF"}},
    {0, "MM\0*"sv, {Family::picture, "TIFF"}},
    {0, "\x1f\x8b", {Family::gzip, "gzip"}},
    {0, "\xfd\x37zXZ", {Family::compressed, "xz"}},
    {4, "1AY&SY", {Family::compressed, "bzip2"}},
    {0, "\x28\xb5\x2f\xfd", {Family::compressed, "zstd"}},
    {0, "\x50\x2a\x4d\x18", {Family::compressed, "zstd"}},  // As pzstd writes it.
    {0, "\x04\x22\x4d\x18", {Family::compressed, "lz4"}},
    {0, "PK\3\4", {Family::archive, "zip"}},
    {0, "PK\5\6", {Family::archive, "zip"}},
    {0, "7z\xbc\xaf\x27\x1c", {Family::archive, "7z"}},
    {0, "Rar!\x1a", {Family::unreadable, "it is a RAR archive. Unpack it first."}},
    {0, "%PDF-", {Family::unreadable, "it is a PDF document. Give the data file itself."}},
    {0, "{\\rtf", {Family::unreadable, "it is rich text (RTF). Save it as plain text."}},
    {0, "\xd0\xcf\x11\xe0", {Family::unreadable, "it is an Office document. Save it as CSV or plain text."}},
    {0, "\0\5\x16\7"sv, {Family::unreadable, "it holds only macOS's notes on a file. Give the file without \"._\"."}},
    {0,
     "version https://git-lfs",
     {Family::unreadable, "it is a Git LFS pointer, saved in place of the file. Fetch the file with: git lfs pull"}},
    {0,
     "/annex/objects/",
     {Family::unreadable, "it is a git-annex pointer, saved in place of the file. Fetch the file with: git annex get"}},
});

bool is_web_page(std::string_view start) {
    start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n\xef\xbb\xbf"), start.size()));
    if (!start.starts_with('<')) {
        return false;
    }
    const std::string text = lower_case(std::string{start.substr(0, file_kind_bytes)});
    return text.find("<!doctype html") != std::string::npos || text.find("<html") != std::string::npos;
}

}  // namespace

std::optional<FileKind> file_kind(std::string_view start) {
    for (const auto& [offset, mark, kind] : signatures) {
        if (start.substr(std::min(offset, start.size())).starts_with(mark)) {
            return kind;
        }
    }
    if (is_web_page(start)) {
        return FileKind{Family::unreadable,
                        "it is a web page (HTML). If it was saved in place of a download, fetch the raw file."};
    }
    return std::nullopt;
}

}  // namespace rwflow::detail
