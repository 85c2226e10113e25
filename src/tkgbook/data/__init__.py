"""Temporal graphs: the type, its history index, and where graphs come from."""
