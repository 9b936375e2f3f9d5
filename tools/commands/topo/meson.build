tool_sources += files('command.cpp', 'drawing.cpp', 'input.cpp', 'trial.cpp')
