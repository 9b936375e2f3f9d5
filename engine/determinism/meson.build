engine_sources += files(
  'explore.cpp',
  'journal.cpp',
  'planned_picker.cpp',
  'script.cpp',
  'search.cpp',
  'seeded_picker.cpp',
  'serial_picker.cpp',
  'session.cpp',
  'shrink.cpp',
)
