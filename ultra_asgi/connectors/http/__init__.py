"""HTTP services: their accounts and connections."""
