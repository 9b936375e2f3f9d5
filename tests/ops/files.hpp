// Files for the tests of the loader and the image operators.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace rwflow::test {

class ScratchFolder {
public:
    ScratchFolder() : path_{(std::filesystem::temp_directory_path() / "rwflow-test-XXXXXX").string()} {
        if (mkdtemp(path_.data()) == nullptr) {
            throw std::runtime_error{"cannot make " + path_};
        }
    }
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }

    [[nodiscard]] const std::string& path() const { return path_; }

    /// Returns the file's path.
    std::string save(const std::string& name, std::string_view content) const {
        const std::filesystem::path file = std::filesystem::path{path_} / name;
        std::filesystem::create_directories(file.parent_path());
        std::ofstream{file, std::ios::binary} << content;
        return file.string();
    }

private:
    std::string path_;
};

}  // namespace rwflow::test
