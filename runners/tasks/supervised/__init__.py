"""The tasks on labelled rows: from files to shards, a torch model, and its scores."""
