"""Pipelines that are fed by a broker."""
