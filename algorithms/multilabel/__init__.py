"""What all methods for very many labels share: their contract, the dealing of work, and the estimator."""
