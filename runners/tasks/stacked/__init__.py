"""All nodes' states and shares of a task as one, so that one call of a method's step serves them all."""
