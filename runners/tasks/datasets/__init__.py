"""The tasks that are a torch module, a map-style Dataset and a loss: the user's own, and `language`."""
