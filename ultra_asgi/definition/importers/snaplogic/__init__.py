"""Translate a SnapLogic export. `wiring` has the way in, and the table of the snaps' classes."""
