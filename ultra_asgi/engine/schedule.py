"""Split a scope's operations into branches, so that each starts as soon as its own inputs are ready.

A *block* is one operation that may wait, with all that can follow it at once. A *branch* is a run of blocks, each of
which needs the one before it. The first branch runs in the caller's task, and each other in a task of its own.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ultra_asgi.engine.scopes import Op


@dataclass(eq=False)
class Block:
    number: int
    needs: list["Block"]
    earlier: int = 0
    """A bit for each block that has ended when this one starts."""
    ops: list[Op] = field(default_factory=list)
    branch: int = 0
    awaits: list["Block"] = field(default_factory=list)
    """The blocks of other branches that it waits for."""
    is_awaited: bool = False
    starts: list[int] = field(default_factory=list)
    """The branches that start as it ends."""


def schedule(ops: Sequence[Op], waits: Callable[[Op], bool]) -> list[list[Block]]:
    first, *blocks = _blocks(ops, waits)
    branches = [[first]]
    for block in blocks:
        tails = [each for each in block.needs if branches[each.branch][-1] is each]
        before = min(tails, key=lambda each: each.branch) if tails else block.needs[-1]
        block.branch = before.branch if tails else len(branches)
        if not tails:
            before.starts.append(block.branch)
            branches.append([])
        branches[block.branch].append(block)
        block.awaits = [each for each in block.needs if each is not before]
        for each in block.awaits:
            each.is_awaited = True
    return branches


def fits_one_thread(ops: Sequence[Op]) -> bool:
    """Whether `ops` are steps that may block, one after another, and others that can run in any thread."""
    calls = {op: op.node.action for op in ops if op.kind == "call" and op.node}
    blocking = {op for op, action in calls.items() if action.mode == "thread"}
    return (
        bool(blocking)
        and all(op in blocking or (action.pure and action.mode == "inline") for op, action in calls.items())
        and not any(op.kind in ("flow", "merge", "close", "drain") for op in ops)
        and len(schedule(ops, blocking.__contains__)) == 1
    )


def _blocks(ops: Sequence[Op], waits: Callable[[Op], bool]) -> list[Block]:
    blocks = [Block(0, [])]
    home: dict[Op, Block] = {}
    meetings: dict[tuple[Block, ...], Block] = {}
    for op in ops:
        needed = {home[each] for each in op.after if each in home} or {blocks[0]}
        implied = 0
        for each in needed:
            implied |= each.earlier
        needs = tuple(sorted((each for each in needed if not implied >> each.number & 1), key=lambda each: each.number))
        block = None if waits(op) else needs[0] if len(needs) == 1 else meetings.get(needs)
        if block is None:
            block = Block(len(blocks), list(needs), implied | sum(1 << each.number for each in needs))
            blocks.append(block)
            if not waits(op):
                meetings[needs] = block
        block.ops.append(op)
        home[op] = block
    return blocks
