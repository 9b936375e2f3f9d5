// One program on several processes, over MPI (docs/reference/mpi.md). Link with `pkg-config --libs rwflow-mpi`.
#pragma once

#include <rwflow/mpi/communicator.hpp>
#include <rwflow/mpi/distributed.hpp>
#include <rwflow/mpi/errors.hpp>
#include <rwflow/mpi/world.hpp>
#include <rwflow/rwflow.hpp>
