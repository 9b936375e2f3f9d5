// Finds the pictures and the classes in a folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace rwflow::detail {

struct ListedPicture {
    std::string path;
    std::int32_t label;
    std::string box_file{};  ///< Empty if there is none.
};

struct PictureListing {
    /// Also those in formats that we cannot decode, so that each fails by name.
    std::vector<ListedPicture> pictures;
    std::vector<std::string> classes;
    /// The files whose names say that they may hold boxes.
    std::vector<std::filesystem::path> annotations;
    std::vector<std::string> warnings;
};

/// @throws std::invalid_argument  if a folder cannot be listed, or there is no picture.
PictureListing list_pictures(const std::string& folder);

/// Without clutter, and in the byte order of their names, which no locale or file system changes.
/// @throws std::invalid_argument  if the folder cannot be listed.
std::vector<std::filesystem::directory_entry> folder_entries(const std::filesystem::path& folder);

/// An absolute path with no dots and no final slash. It follows links only where ".." makes that necessary.
std::filesystem::path full_path(const std::filesystem::path& folder);

/// Whether the file's name says that it may hold boxes, in any format.
bool named_as_annotation(const std::filesystem::path& file);

/// In lower case, the names that a folder of labels has beside a folder of pictures with this name: "train_labels" for
/// "Train_Images". None if the name says nothing of pictures.
std::vector<std::string> label_folder_names(const std::filesystem::path& name);

}  // namespace rwflow::detail
