# A project of yours. It takes an installed rwflow, or else builds the checkout in subprojects/rwflow.
project('rwflow-examples', 'c', 'cpp', default_options: ['cpp_std=c++20'])

rwflow = dependency('rwflow', default_options: ['ops=false', 'mpi=disabled'])
executable('framework', 'framework.cpp', dependencies: rwflow)

executable('primes', 'primes.c', dependencies: dependency('rwflow', static: true))
