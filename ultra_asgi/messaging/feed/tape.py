from ultra_asgi.messaging.feed.pending import ReplayableUpload as Tape

__all__ = ["Tape"]
