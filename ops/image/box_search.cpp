#include "ops/image/box_search.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <stdexcept>
#include <unordered_set>

#include "engine/base/text.hpp"
#include "ops/image/box_file.hpp"
#include "ops/io/file_names.hpp"
#include "ops/io/input_stream.hpp"

namespace rwflow::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* no_boxes_advice =
    " To load the pictures alone, set max_boxes to 0, or choose a recipe without boxes.";

std::string lower_stem(const fs::path& file) { return lower_case(file.stem().string()); }

bool named_as_text(const fs::path& file) { return is_named(file.extension(), {".txt"}); }

class BoxSearch {
public:
    BoxSearch(const std::string& folder, PictureListing& listing) : folder_{folder}, listing_{listing} {}

    void run() {
        std::map<std::string, std::vector<ListedPicture*>> by_folder;
        for (ListedPicture& picture : listing_.pictures) {
            by_folder[fs::path{picture.path}.parent_path().string()].push_back(&picture);
        }
        for (const fs::path& file : listing_.annotations) {
            const fs::path place = full_path(file.parent_path());
            annotations_.insert((place / file.filename()).string());
        }
        for (const auto& [folder, pictures] : by_folder) {
            match(full_path(folder), pictures);
        }
        if (with_boxes_.empty()) {
            const fs::path top = full_path(folder_);
            add_label_folders(top.parent_path(), {"labels", "annotations"}, label_roots_);
            for (const fs::path& root : label_roots_) {
                files_in(root);
            }
        }
        check_unused();
        if (with_boxes_.empty()) {
            listing_.warnings.push_back("no picture in " + quote(folder_) + " has a file of boxes");
        }
    }

private:
    /// The annotations of one folder, by their stems in lower case.
    using Files = std::multimap<std::string, fs::path>;

    const std::vector<fs::path>& subfolders(const fs::path& folder) {
        const auto [found, is_new] = subfolders_.try_emplace(folder.string());
        std::error_code error;
        for (auto entry = is_new ? fs::directory_iterator{folder, error} : fs::directory_iterator{};
             !error && entry != fs::directory_iterator{}; entry.increment(error)) {
            if (std::error_code ignored; entry->is_directory(ignored)) {
                found->second.push_back(entry->path());
            }
        }
        if (is_new) {
            std::ranges::sort(found->second);
        }
        return found->second;
    }

    /// The subfolder with that very name, or else with the name in another case.
    std::optional<fs::path> subfolder(const fs::path& folder, const fs::path& name) {
        if (std::error_code ignored; fs::is_directory(folder / name, ignored)) {
            return folder / name;
        }
        const std::string wanted = lower_case(name.string());
        for (const fs::path& each : subfolders(folder)) {
            if (is_named(each.filename(), {wanted})) {
                return each;
            }
        }
        return std::nullopt;
    }

    void add_label_folders(const fs::path& parent, const std::vector<std::string>& names, std::set<fs::path>& found) {
        for (const std::string& name : names) {
            if (std::error_code ignored; fs::is_directory(parent / name, ignored)) {
                found.insert(parent / name);  // A folder above the data set may allow no listing.
            } else if (fs::is_symlink(parent / name, ignored) && !fs::exists(parent / name, ignored)) {
                throw std::invalid_argument{unreadable((parent / name).string()) +
                                            "it is a link that leads nowhere. Repair it, or remove it."};
            }
            std::ranges::copy_if(subfolders(parent), std::inserter(found, found.end()),
                                 [&](const fs::path& each) { return is_named(each.filename(), {name}); });
        }
    }

    /// The folders that may hold the boxes of the pictures in `folder`.
    std::set<fs::path> places_for(const fs::path& folder) {
        std::set<fs::path> places{folder};
        add_label_folders(folder, {"labels", "annotations"}, places);
        fs::path below;
        for (fs::path above = folder; above.has_relative_path(); above = above.parent_path()) {
            std::set<fs::path> roots;
            add_label_folders(above.parent_path(), label_folder_names(above.filename()), roots);
            for (const fs::path& root : roots) {
                label_roots_.insert(root);
                std::optional<fs::path> place = root;
                for (auto name = below.begin(); place && name != below.end(); ++name) {
                    place = subfolder(*place, *name);
                }
                if (place) {
                    places.insert(*place);
                }
            }
            below = below.empty() ? above.filename() : above.filename() / below;
        }
        return places;
    }

    Files files_in(const fs::path& place) {
        Files files;
        for (const fs::directory_entry& entry : folder_entries(place)) {
            if (std::error_code ignored;
                named_as_annotation(entry.path()) && !entry.is_directory(ignored) && !entry.is_other(ignored)) {
                files.emplace(lower_stem(entry.path()), entry.path());
                annotations_.insert(entry.path().string());
            }
        }
        return files;
    }

    void match(const fs::path& folder, const std::vector<ListedPicture*>& pictures) {
        Files files;
        for (const fs::path& place : places_for(folder)) {
            files.merge(files_in(place));
        }
        std::unordered_set<std::string> stems;
        for (const ListedPicture* picture : pictures) {
            stems.insert(fs::path{picture->path}.stem().string());
        }
        bool any_boxes = false;
        for (ListedPicture* picture : pictures) {
            const fs::path path = picture->path;
            std::vector<fs::path> own;
            // "cat.txt" or "cat.jpg.txt". If there is a "Cat.jpg" too, "Cat.txt" belongs to that picture alone.
            for (const std::string& stem : {path.stem().string(), path.filename().string()}) {
                for (auto [file, end] = files.equal_range(lower_case(stem)); file != end; ++file) {
                    if (const std::string its = file->second.stem().string(); its == stem || !stems.contains(its)) {
                        own.push_back(file->second);
                    }
                }
            }
            choose(*picture, own);
            (picture->box_file.empty() ? without_boxes_ : with_boxes_).emplace(lower_stem(path), picture);
            any_boxes |= !picture->box_file.empty();
        }
        if (!any_boxes) {
            bare_folders_.insert(folder);
        }
    }

    void choose(ListedPicture& picture, const std::vector<fs::path>& own) {
        for (const fs::path& file : own) {
            if (!named_as_text(file)) {
                continue;
            }
            if (picture.box_file.empty()) {
                picture.box_file = file.string();
            } else if (read_boxes(picture.box_file, SIZE_MAX) != read_boxes(file.string(), SIZE_MAX)) {
                throw std::invalid_argument{unreadable(picture.path) + "both " + quote(picture.box_file) + " and " +
                                            quote(file.string()) + " could hold its boxes, and they differ. " +
                                            "Remove one of them."};
            }
        }
        for (const fs::path& file : own) {
            if (picture.box_file.empty()) {
                refuse_other_format(file.string());
            }
            used_.insert(file.string());
        }
    }

    static void refuse_other_format(const std::string& file) {
        if (const char* format = other_box_format(file)) {
            throw std::invalid_argument{unreadable(file) + "it holds boxes as " + format +
                                        ", and rwflow reads only YOLO's text files. Convert it." + no_boxes_advice};
        }
    }

    /// A file that no picture has taken is an error if it may be meant for a picture that has no boxes.
    void check_unused() {
        std::vector<std::string> spare;
        for (const std::string& file : annotations_) {
            if (used_.contains(file)) {
                continue;
            }
            if (!named_as_text(file)) {
                if (with_boxes_.empty() || bare_folders_.contains(fs::path{file}.parent_path())) {
                    refuse_other_format(file);
                }
            } else if (looks_like_boxes(file)) {
                check_spare(file);
                spare.push_back(file);
            }
        }
        if (!spare.empty()) {
            listing_.warnings.push_back("files of boxes that match no picture: " + std::to_string(spare.size()) +
                                        ", such as " + quote(spare.front()));
        }
    }

    void check_spare(const std::string& file) const {
        auto bare = without_boxes_.find(lower_stem(file));
        if (bare == without_boxes_.end() && !with_boxes_.contains(lower_stem(file))) {
            bare = without_boxes_.begin();
        }
        if (bare != without_boxes_.end()) {
            throw std::invalid_argument{
                unreadable(folder_) + "the boxes in " + quote(file) + " match no picture, and " +
                quote(bare->second->path) + " has none. Put the boxes of NAME.jpg in NAME.txt, beside it or with " +
                R"("labels" in place of "images" in its path, or remove that file.)" + no_boxes_advice};
        }
    }

    const std::string& folder_;
    PictureListing& listing_;
    std::map<std::string, std::vector<fs::path>> subfolders_;
    std::set<fs::path> label_roots_;
    std::set<fs::path> bare_folders_;    // They have pictures, and none of those has a file of boxes.
    std::set<std::string> annotations_;  // In the data set's folder, and wherever boxes were looked for.
    std::unordered_set<std::string> used_;
    // Pictures by their stems in lower case.
    std::map<std::string, const ListedPicture*> with_boxes_;
    std::map<std::string, const ListedPicture*> without_boxes_;
};

}  // namespace

void find_box_files(const std::string& folder, PictureListing& listing) { BoxSearch{folder, listing}.run(); }

}  // namespace rwflow::detail
