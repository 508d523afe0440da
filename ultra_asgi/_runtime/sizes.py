"""Estimates of the memory that values take, from samples and from how CPython counts references.

Gain: a few microseconds for a batch of a thousand documents, where measuring each would take milliseconds.
"""

import gc
from collections.abc import Sequence
from itertools import islice
from random import Random
from sys import getrefcount, getsizeof
from typing import Any

_MEMBERS_SAMPLED = 16
_SHARED_ABOVE = 9  # The walk holds three references, and a parser or an earlier step may hold a few more.
_WORTH_REMEMBERING = 1024
_MOST_REMEMBERED = 1024
_FROM_ONE_SAMPLE = 1 << 25
_random = Random().random  # A host may have seeded the shared generator for its own use.


class MemoryGauge:
    """Estimates the bytes in all the documents that it is shown. What many of them share counts once."""

    __slots__ = ("_shared", "count", "size")

    def __init__(self) -> None:
        self.size = 0.0
        self.count = 0
        self._shared: set[int] = set()

    def add(self, documents: Sequence[Any]) -> None:
        """Measure the first, where a parser's long document ends up, and let a random one stand for the others."""
        self.count += len(documents)
        if documents:
            self.size += self._measure(documents[0], 1)
        if others := max(len(documents) - 1, 0):
            size = self._measure(documents[1 + int(_random() * others)], others)
            self.size += min(size, size / others + _FROM_ONE_SAMPLE)  # One giant says little about its neighbours.

    def keep(self, count: int) -> None:
        """Hear that only `count` of the documents are still held."""
        if count < self.count:
            self.size *= count / self.count
            self.count = count

    def _measure(self, document: Any, copies: float) -> float:
        """Give the bytes in so many documents like this one."""
        total = copies * (getsizeof(document) + 8)
        containers = [(document, copies)]
        walked = {id(document)}
        for container, copies in containers:
            members, stride = _sample(container)
            for member in members:
                size, weight = getsizeof(member), copies * stride
                is_container = isinstance(member, (dict, list, tuple))
                if (holders := getrefcount(member)) > _SHARED_ABOVE:
                    if not (is_container or size > _WORTH_REMEMBERING) or not self._is_new(member):
                        continue
                    weight = max(1, weight / (holders - 4))
                total += size * weight
                if is_container and id(member) not in walked:
                    walked.add(id(member))
                    containers.append((member, weight))
        return total

    def _is_new(self, shared: Any) -> bool:
        if id(shared) in self._shared:
            return False
        if len(self._shared) >= _MOST_REMEMBERED:
            self._shared.clear()
        self._shared.add(id(shared))
        return True


def _sample(container: Any) -> tuple[Sequence[Any], int]:
    """Give some of a container's names and members, and how many each stands for."""
    if not isinstance(container, (dict, list, tuple)):
        return (), 1
    stride = len(container) // _MEMBERS_SAMPLED + 1
    start = int(_random() * stride)
    if isinstance(container, dict):
        return [*islice(container, start, None, stride), *islice(container.values(), start, None, stride)], stride
    return container[start::stride], stride


def has_more_members(value: Any, limit: int) -> bool:
    """Say whether lists and dicts hold over `limit` values in all. The collector lists a whole level in one call."""
    level = [value]
    while level and limit >= 0:
        level = gc.get_referents(*level)
        limit -= len(level)
    return limit < 0
