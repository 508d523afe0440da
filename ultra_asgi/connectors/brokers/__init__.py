"""Queues on each broker, behind one contract. A broker's client is imported when its URL is first used."""
