"""Databases: their accounts, statements, values and connections."""
