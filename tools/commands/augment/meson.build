tool_sources += files('command.cpp', 'contact_sheet.cpp', 'recipes.cpp', 'scenes.cpp')
tool_dependencies += rwflow_ops_internal
