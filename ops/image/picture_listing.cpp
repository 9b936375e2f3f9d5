#include "ops/image/picture_listing.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <stdexcept>

#include "engine/base/text.hpp"
#include "ops/io/file_kind.hpp"
#include "ops/io/file_names.hpp"
#include "ops/io/input_stream.hpp"

namespace rwflow::detail {
namespace {

namespace fs = std::filesystem;

bool named_as_picture(const fs::path& file) {
    return named_as_jpeg(file) ||
           is_named(file.extension(),
                    {".png", ".gif", ".webp", ".bmp", ".dib", ".tif", ".tiff", ".heic", ".heif", ".avif", ".jxl",
                     ".jp2", ".j2k", ".ppm",  ".pgm", ".pbm", ".pnm", ".pfm",  ".tga",  ".exr",  ".hdr",  ".psd",
                     ".svg", ".dcm", ".dng",  ".cr2", ".cr3", ".nef", ".arw",  ".orf",  ".raf",  ".rw2"});
}

/// A second copy, as editors and downloads leave them.
bool named_as_leftover(const fs::path& file) {
    return file.native().ends_with('~') || file.native().ends_with("_original") ||
           is_named(file.extension(), {".bak", ".orig", ".tmp", ".part", ".crdownload"});
}

std::optional<FileKind> kind_of_file(const fs::path& file) {
    std::array<char, file_kind_bytes> start{};
    std::ifstream stream{file, std::ios::binary};
    stream.read(start.data(), start.size());
    return file_kind({start.data(), static_cast<std::size_t>(stream.gcount())});
}

/// Beside a folder such as "images", the pictures in these are masks for segmentation.
bool holds_masks(const fs::path& folder, const std::vector<std::string>& label_folders) {
    const std::string name = lower_case(folder.filename().string());
    return std::ranges::count(label_folders, name) > 0 ||
           (!label_folders.empty() &&
            (name.starts_with("segmentationclass") || name.starts_with("segmentationobject")));
}

bool named_as_split(const fs::path& folder) {
    const std::string name = lower_case(folder.filename().string());
    return std::ranges::any_of(std::array{"train", "val", "test", "eval", "dev"},
                               [&](const char* word) { return name.starts_with(word); });
}

class FolderWalk {
public:
    void add(const fs::path& folder, std::int32_t label, bool masks) {
        std::error_code ignored;
        const auto same = [&](const fs::path& other) { return fs::equivalent(folder, other, ignored); };
        if (std::ranges::any_of(ancestors_, same)) {
            return;  // A link that leads back up.
        }
        ancestors_.push_back(folder);
        const std::vector<fs::directory_entry> entries = folder_entries(folder);
        std::vector<std::string> label_folders;
        for (const fs::directory_entry& entry : entries) {
            if (entry.is_directory(ignored)) {
                std::ranges::copy(label_folder_names(entry.path().filename()), std::back_inserter(label_folders));
            }
        }
        for (const fs::directory_entry& entry : entries) {
            if (!entry.is_directory(ignored)) {
                add_file(entry, label, masks);
            } else if (masks || holds_masks(entry.path(), label_folders)) {
                add(entry.path(), label, true);
            } else if (ancestors_.size() == 1) {
                add_class(entry.path());
            } else {
                add(entry.path(), label, false);
            }
        }
        ancestors_.pop_back();
    }

    PictureListing finish(const std::string& folder) {
        if (listing_.pictures.empty()) {
            throw std::invalid_argument{unreadable(folder) + "there is no picture in it or below. " +
                                        (archives_.count > 0 ? "Unpack " + quote(archives_.first) + " first."
                                                             : "Give a folder of *.jpg or *.png files.")};
        }
        warn(empty_folders_, "folders that are no classes, since they have no pictures");
        warn(masks_, "pictures that are left out as masks, since they are in a folder of labels");
        warn(archives_, "packed files that are left out");
        return std::move(listing_);
    }

private:
    struct LeftOut {
        std::size_t count = 0;
        std::string first;

        void add(const fs::path& path) {
            if (count++ == 0) {
                first = path.string();
            }
        }
    };

    void warn(const LeftOut& left_out, const std::string& what) {
        if (left_out.count > 0) {
            listing_.warnings.push_back(what + ": " + std::to_string(left_out.count) + ", such as " +
                                        quote(left_out.first));
        }
    }

    void add_class(const fs::path& folder) {
        const std::size_t pictures = listing_.pictures.size();
        const std::size_t annotations = listing_.annotations.size();
        add(folder, static_cast<std::int32_t>(listing_.classes.size()), false);
        if (listing_.pictures.size() > pictures || is_class_of_another_split(folder.filename())) {
            listing_.classes.push_back(folder.filename().string());
        } else if (listing_.annotations.size() == annotations) {
            empty_folders_.add(folder);
        }
    }

    /// An empty "val/owl" keeps its number if "train/owl" has pictures, or the later classes would differ between them.
    [[nodiscard]] bool is_class_of_another_split(const fs::path& name) const {
        const fs::path own = full_path(ancestors_.front());
        std::error_code error;
        for (fs::directory_iterator split{own.parent_path(), error}, end; named_as_split(own) && !error && split != end;
             split.increment(error)) {
            std::error_code ignored;
            if (named_as_split(split->path()) && fs::is_directory(split->path() / name, ignored)) {
                FolderWalk other;
                other.ancestors_ = {split->path()};
                other.add(split->path() / name, 0, false);
                if (!other.listing_.pictures.empty()) {
                    return true;
                }
            }
        }
        return false;
    }

    void add_file(const fs::directory_entry& entry, std::int32_t label, bool masks) {
        const fs::path& file = entry.path();
        std::error_code ignored;
        if (named_as_leftover(file) || (!entry.is_regular_file(ignored) && entry.is_other(ignored))) {
            return;  // A pipe would never end.
        }
        if (named_as_annotation(file)) {
            listing_.annotations.push_back(file);
        } else if (named_as_picture(file) || is_picture_by_content(entry)) {
            if (masks) {
                masks_.add(file);
            } else {
                listing_.pictures.push_back({file.string(), label});
            }
        }
    }

    bool is_picture_by_content(const fs::directory_entry& entry) {
        const fs::path& file = entry.path();
        if (std::error_code ignored; !entry.exists(ignored) && !file.has_extension()) {
            throw std::invalid_argument{unreadable(file.string()) +
                                        "it is a link that leads nowhere, and may stand for a folder of pictures. "
                                        "Repair it, or remove it."};
        }
        const std::optional<FileKind> kind = kind_of_file(file);
        if (kind && kind->family != FileKind::Family::picture && kind->family != FileKind::Family::unreadable) {
            archives_.add(file);
        }
        return kind && kind->family == FileKind::Family::picture;
    }

    PictureListing listing_;
    std::vector<fs::path> ancestors_;
    LeftOut empty_folders_;
    LeftOut masks_;
    LeftOut archives_;
};

}  // namespace

PictureListing list_pictures(const std::string& folder) {
    FolderWalk walk;
    walk.add(folder, -1, false);
    return walk.finish(folder);
}

std::vector<fs::directory_entry> folder_entries(const fs::path& folder) {
    std::vector<fs::directory_entry> found;
    std::error_code error;
    for (fs::directory_iterator entry{folder, error}, end; !error && entry != end; entry.increment(error)) {
        if (!is_clutter(entry->path())) {
            found.push_back(*entry);
        }
    }
    if (error) {
        throw std::invalid_argument{unreadable(folder.string()) + error.message() + ". Give a folder of pictures" +
                                    (error == std::errc::not_a_directory ? ", and unpack an archive first." : ".")};
    }
    std::ranges::sort(
        found, {}, [](const fs::directory_entry& entry) -> const auto& { return entry.path().native(); });
    return found;
}

fs::path full_path(const fs::path& folder) {
    const bool climbs = std::find(folder.begin(), folder.end(), "..") != folder.end();
    const fs::path full = climbs ? fs::canonical(folder) : fs::absolute(folder).lexically_normal();
    return full.has_filename() ? full : full.parent_path();
}

bool named_as_annotation(const fs::path& file) {
    return is_named(file.extension(), {".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv"});
}

std::vector<std::string> label_folder_names(const fs::path& name) {
    const std::string text = lower_case(name.string());
    std::vector<std::string> names;
    for (const std::string_view word : {"jpegimages", "images", "image", "imgs", "img", "pictures", "photos"}) {
        if (const std::size_t at = text.rfind(word); at != std::string::npos) {
            for (const char* other : {"labels", "label", "annotations", "masks"}) {
                names.push_back(std::string{text}.replace(at, word.size(), other));
            }
            break;
        }
    }
    return names;
}

}  // namespace rwflow::detail
