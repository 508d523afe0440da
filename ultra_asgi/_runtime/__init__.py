"""Threads, coroutines and other machinery, and every trick that depends on how Python or a library works inside."""
