# What verdicts.py runs. Its operations sleep, spin or are empty, so there is nothing to optimise.
limited = executable('limited', 'limited.cpp', dependencies: rwflow_internal, override_options: ['optimization=0'])
