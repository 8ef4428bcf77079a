"""Binary classification on imbalanced data, scored by average precision."""
