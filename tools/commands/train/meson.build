tool_sources += files('command.cpp')
pipeline_sources += files('data_parallel.cpp', 'perceptron.cpp', 'steps.cpp', 'training.cpp')
