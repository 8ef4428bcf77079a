"""Readers of graphs and of mixing matrices. What is doubtful is refused, and what is assumed is noted."""
