"""What authors write becomes typed settings, or a list of mistakes."""
