"""Threads, coroutines and other machinery, and every trick that depends on how Python or a library works inside.

Each trick gives its reason and what it gains, and has a test in `tests/_runtime` that fails if its footing changes.
"""
