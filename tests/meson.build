subdir('support')
subdir('programs')

# Each folder has the tests that are more than one run of a Catch2 file.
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
