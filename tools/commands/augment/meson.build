tool_sources += files('command.cpp', 'recipes.cpp')
pipeline_sources += files('contact_sheet.cpp', 'scenes.cpp', 'tally.cpp')
