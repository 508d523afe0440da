"""Describe a queue as OpenTelemetry's conventions for messaging spans ask."""

from typing import Any
from urllib.parse import urlsplit

from ultra_asgi.connectors.brokers.contract import Queue

# Where the conventions' name for a system is not its URL's scheme.
_SYSTEMS = {
    **dict.fromkeys(("amqp", "amqps"), "rabbitmq"),
    **dict.fromkeys(("stomp", "stomps", "stomp+ssl"), "activemq"),
    "kafkas": "kafka",
    "rediss": "redis",
    "sqlite3": "sqlite",
    "sqs": "aws_sqs",
    "tls": "nats",
}


def messaging_attributes(queue: Queue[Any]) -> dict[str, str | int]:
    scheme = queue.address.scheme
    attributes: dict[str, str | int] = {
        "messaging.system": _SYSTEMS.get(scheme, scheme),
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": queue.name,
    }
    if queue.address.hosts:
        server = urlsplit(f"//{queue.address.hosts[0]}")
        attributes["server.address"] = server.hostname or ""
        if server.port:
            attributes["server.port"] = server.port
    return attributes
