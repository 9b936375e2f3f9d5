// What a failure of the disk gives.
//
//     try {
//         storage.wait(result);
//     } catch (const rwflow::OpError& error) {
//         std::rethrow_exception(error.cause());   // a DiskError, if the spill directory was full
//     }
#pragma once

#include <rwflow/detail/fwd.hpp>
#include <stdexcept>
#include <string>
#include <system_error>

namespace rwflow {

/// A spill directory or the file of a buffer could not be opened, read or written. The message names the path and
/// the cause. `code()` is the system's error, such as `std::errc::no_space_on_device`; a short read is an `io_error`.
class RWFLOW_API DiskError : public std::system_error {
public:
    /// `error` is a value of `errno`.
    DiskError(int error, const std::string& path, const std::string& message)
        : std::system_error{error, std::generic_category()}, path_{path}, message_{message} {}

    /// The file, or the spill directory. Valid as long as this error.
    [[nodiscard]] const char* path() const noexcept { return path_.what(); }
    [[nodiscard]] const char* what() const noexcept override { return message_.what(); }

private:
    // Unlike a string, these are copied without throwing.
    std::runtime_error path_;
    std::runtime_error message_;
};

}  // namespace rwflow
