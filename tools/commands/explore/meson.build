tool_sources += files('command.cpp', 'junit.cpp', 'program.cpp', 'shared_input.cpp')
