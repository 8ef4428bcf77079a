"""The tasks: the data, models and metrics that an algorithm is run on."""
