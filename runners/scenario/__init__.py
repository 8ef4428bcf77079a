"""Scenario files: reading, overriding and checking them. Nothing here imports anything heavy."""
