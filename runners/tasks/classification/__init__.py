"""The binary and multiclass tasks: from labelled files to shards, a torch model and its scores."""
