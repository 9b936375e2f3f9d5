// All of rwflow's public API.
//
//     rwflow::Engine engine;
//     rwflow::Var a = engine.var("a");
//     int x = 0;
//     engine.push([&] { x = 1; }, {rwflow::write(a)});
//     engine.wait(a);  // x is 1
#pragma once

#include <rwflow/completion.hpp>
#include <rwflow/context.hpp>
#include <rwflow/disk_error.hpp>
#include <rwflow/engine.hpp>
#include <rwflow/errors.hpp>
#include <rwflow/faults.hpp>
#include <rwflow/gpu.hpp>
#include <rwflow/grid.hpp>
#include <rwflow/group.hpp>
#include <rwflow/library_threads.hpp>
#include <rwflow/object.hpp>
#include <rwflow/observe.hpp>
#include <rwflow/options.hpp>
#include <rwflow/parallel_for.hpp>
#include <rwflow/pool.hpp>
#include <rwflow/reduce.hpp>
#include <rwflow/replay.hpp>
#include <rwflow/resource.hpp>
#include <rwflow/scope.hpp>
#include <rwflow/storage.hpp>
#include <rwflow/task.hpp>
#include <rwflow/var.hpp>
