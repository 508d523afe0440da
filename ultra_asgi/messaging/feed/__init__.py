"""One task on many machines: fronts take requests, workers run them, and NATS lies between.

A request waits in a JetStream work queue until a worker with a free slot takes it. All that follows passes directly
between the two as frames, and any frame may be lost or arrive twice. These rules make that safe:

- The front keeps each request until it is answered, and alone decides what runs again. The server never redelivers.
- A few times a second the front calls the roll. Each worker says which requests it holds, and repeats any reply that
  went missing. The front sends a request again only if it has left the queue and every worker has since denied it.
- A request that must not repeat, or whose body comes in pieces, starts only with its front's permission. While one
  delivery has that permission, or has begun to reply, the front tells every other to stop.
- A deadline is on the front's clock. A worker converts it with an offset that can make it early, but never late.
- Silence is counted in ticks and not in seconds, so a process that was itself paused blames nobody.
"""
