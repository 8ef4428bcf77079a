"""Data, models and metrics: what an algorithm is run on."""
