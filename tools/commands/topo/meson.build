tool_sources += files('command.cpp', 'drawing.cpp', 'input.cpp', 'trial.cpp')
tool_dependencies += dependency('pugixml', version: '>= 1.13', include_type: 'system')
