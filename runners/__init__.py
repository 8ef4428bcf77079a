"""The commands, and all that turns a scenario into a result folder."""
