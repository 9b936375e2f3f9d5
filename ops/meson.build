# The operator library, apart so that the engine needs none of its dependencies.
