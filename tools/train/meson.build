tool_sources += files('command.cpp', 'perceptron.cpp', 'training.cpp', 'steps.cpp')
tool_dependencies += rwflow_ops_internal
