"""What several layers share: the user's own code, metrics, and how numbers are written for people."""
