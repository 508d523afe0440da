"""Tasks: limits, lifecycle, ASGI, WSGI and mounting."""
