# Catch2 3 has a pkg-config module with main(); for Catch2 2, support/catch_main.cpp supplies it.
catch2 = dependency('catch2-with-main', required: false, include_type: 'system')
if not catch2.found()
  catch2 = declare_dependency(
    dependencies: dependency('catch2', include_type: 'system'),
    link_with: static_library('catch_main', 'support/catch_main.cpp', override_options: ['optimization=0']))
endif
test_dependencies = [rwflow_internal, catch2]
# Optimising Catch2's macros takes much longer than running them.
test_options = ['optimization=0']
counted_heap = files('support/counted_heap.cpp')

if have_cuda
  subdir('support/cuda')
endif
subdir('conformance')
subdir('models')
subdir('explore')
subdir('storage')
subdir('stress')
subdir('unit')
if have_cuda
  subdir('gpu')
endif
subdir('embedding')
subdir('replay')
subdir('trace')
subdir('project')
if get_option('ops')
  subdir('ops')
endif
if get_option('tools')
  subdir('bench')
  subdir('cli')
  subdir('report')
endif
if mpi.found()
  subdir('mpi')
endif
