// `detail::quote` and `detail::printable`.
#pragma once

#include "engine/support/text.hpp"
