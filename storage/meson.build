storage_sources = files()
subdir('pool')
