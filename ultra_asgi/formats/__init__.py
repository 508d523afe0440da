"""Incremental readers and writers of file formats. They do no I/O: bytes and documents go in and come out."""
