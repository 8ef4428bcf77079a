"""Decentralized algorithms, one method a file, each written against the Communicator alone."""
