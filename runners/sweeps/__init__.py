"""Sweeps: the product of some settings, checked, simulated in parallel and tabulated."""
