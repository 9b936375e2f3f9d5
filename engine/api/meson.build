engine_sources += files('assemble.cpp', 'handles.cpp')
