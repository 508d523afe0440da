from ultra_asgi.messaging.feed.pending import PendingRequest as Call

__all__ = ["Call"]
