# What ../ranks.py runs.
ranks_drivers = [executable('bench-ranks-costs', 'costs.cpp', dependencies: rwflow_mpi_internal)]
starpu_mpi = dependency('starpumpi-1.4', 'starpumpi-1.3', required: false, method: 'pkg-config', include_type: 'system')
if starpu_mpi.found()
  ranks_drivers += executable('bench-ranks-starpu', 'starpu.cpp',
    dependencies: [starpu_mpi, mpi_dependencies, rwflow_workloads])
endif
