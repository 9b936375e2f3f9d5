tool_sources += files('command.cpp', 'perceptron.cpp', 'training.cpp', 'steps.cpp', 'data_parallel.cpp')
tool_dependencies += rwflow_ops_internal
