"""Methods whose nodes take many steps alone, and then one outer step together."""
