# A folder for each command. `ranks` is what `run` and `train` need under MPI's launcher.
subdir('augment')
subdir('doctor')
subdir('explore')
subdir('ranks')
subdir('run')
subdir('report')  # It needs Belady's rule from `run`.
subdir('stress')
subdir('topo')
subdir('train')
