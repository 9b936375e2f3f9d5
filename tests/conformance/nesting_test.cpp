#include "tests/conformance/spread_engine.hpp"
