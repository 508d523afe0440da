"""Kinds that take a binary stream apart, or make one."""
