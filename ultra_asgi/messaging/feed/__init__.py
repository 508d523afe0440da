"""One task on many machines: fronts take requests, workers run them, and NATS lies between.

A request waits in a JetStream work queue until a worker with a free slot takes it. All that follows passes directly
between the two, and any of it may be lost. The front alone decides what runs again: it calls the roll of workers a few
times a second, and sends again what is neither waiting nor held. A request that must not repeat starts only on its
front's word, which is given once.
"""
