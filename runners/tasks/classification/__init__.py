"""What the binary and multiclass tasks share: from labelled files to shards, and the torch models."""
