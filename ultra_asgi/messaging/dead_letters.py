"""Dead letters, as `ultra replay` reads them."""

from ultra_asgi.connectors.brokers.dead_letters import DeadLetter, DeadLetters

__all__ = ["DeadLetter", "DeadLetters"]
