"""A pipeline as plain data: read from a file or imported from another tool, and described by a schema."""
