"""From a definition to a plan, to generated source, to a linked callable."""
