storage_sources += files()
