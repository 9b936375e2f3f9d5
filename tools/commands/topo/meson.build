tool_sources += files('command.cpp', 'drawing.cpp', 'input.cpp', 'trial.cpp')
tool_dependencies += dependency('pugixml', include_type: 'system')
