// Exceptions, on their way through the engine and out of it.
#pragma once

#include <exception>

#include "bindings/python/src/gil.hpp"

namespace rwflow::python {

/// A message of the engine's, which need not be valid UTF-8.
nb::object text_of(std::string_view text);

/// A Python exception, as the engine keeps it. Any thread may drop it.
std::exception_ptr capture(nb::handle exception);
/// For an `OpError`: its cause, with a note that says where the operation was pushed.
nb::object to_python(const std::exception_ptr& error);
/// Lets exceptions that nobody is looking at give up their frames. rwflow/_failures.py says why.
void release_frames() noexcept;

void bind_errors();

}  // namespace rwflow::python
