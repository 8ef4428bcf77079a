"""Reads CSV, TSV and the like: bytes to lines, to records, to a table, to typed columns."""
