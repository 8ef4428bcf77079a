"""Communicators, collectives and graphs."""
