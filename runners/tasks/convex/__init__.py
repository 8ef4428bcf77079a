"""Least squares and logistic regression on generated rows, scored against the known optimum."""
