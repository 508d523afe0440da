"""Accounts, and the clients that they open: SQL, HTTP and brokers."""
