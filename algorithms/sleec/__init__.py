"""SLEEC (Bhatia, Jain, Kar, Varma and Jain, 2015): nearest neighbours in local embeddings of the label vectors."""
