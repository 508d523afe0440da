"""Read YAML and JSON files into plain data that remembers its lines."""

from ultra_asgi.definition.files.reader import SUFFIXES, read_file, read_text

__all__ = ["SUFFIXES", "read_file", "read_text"]
