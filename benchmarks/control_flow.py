"""Finds the loops and paths of a disassembly, wherever the compiler has laid their blocks out."""

import re
from collections.abc import Callable, Iterator
from graphlib import TopologicalSorter

from operands import WRITES_EXEC

Graph = dict[int, list[int]]
Place = tuple[int, int]  # a block, and an index in it
START: Place = 0, 0
LABEL = re.compile(r"<(L\d+)>:")


def _blocks_of(lines: list[str]) -> tuple[list[list[str]], Graph]:
    """Runs of instructions with no label or branch inside, and the blocks that may follow each."""
    blocks: list[list[str]] = [[]]
    labels = {}
    for line in lines:
        if label := LABEL.fullmatch(line):
            labels[label[1]] = len(blocks)
        else:
            blocks[-1].append(line)
        if label or line.startswith(("s_branch", "s_cbranch", "s_endpgm")):
            blocks.append([])
    successors = {}
    for index, block in enumerate(blocks):
        mnemonic, _, operand = (block or [""])[-1].partition(" ")
        falls_through = mnemonic not in ("s_branch", "s_endpgm") and index + 1 < len(blocks)
        successors[index] = [index + 1] * falls_through + ([labels[operand]] if operand in labels else [])
    return blocks, successors


def _edges_into(successors: Graph) -> tuple[Graph, Graph]:
    """Where each block is entered from: going forward, and going back to the head of a loop."""
    forward: Graph = {0: []}
    backward: Graph = {}
    path = {0: iter(successors[0])}
    while path:
        block = next(reversed(path))
        following = next(path[block], None)
        if following is None:
            del path[block]
        elif following in path:
            backward.setdefault(following, []).append(block)
        elif following in forward:
            forward[following].append(block)
        else:
            forward[following] = [block]
            path[following] = iter(successors[following])
    return forward, backward


def _loop_bodies(successors: Graph) -> Iterator[tuple[Graph, list[int]]]:
    """For each loop, where its blocks are entered from, in the order of a trip; and those that end a trip."""
    forward, backward = _edges_into(successors)
    for head, ends in backward.items():
        body: Graph = {head: []}
        pending = list(ends)
        while pending:
            if (block := pending.pop()) not in body:
                body[block] = forward[block]
                pending += forward[block] + backward.get(block, [])
        yield {block: body[block] for block in TopologicalSorter(body).static_order()}, ends


def loops_of(lines: list[str]) -> dict[frozenset[int], list[str]]:
    """Each loop's instructions in the order of a trip, with both arms of any branch, by its set of blocks."""
    blocks, successors = _blocks_of(lines)
    return {
        frozenset(body): [line for block in body for line in blocks[block]]
        for body, _ in _loop_bodies(successors)
    }


def longest_trip(lines: list[str], cost: Callable[[str], int | None]) -> int:
    """The most that a trip of the loop with a barrier and 16-byte loads can cost. None closes a path."""
    blocks, successors = _blocks_of(lines)
    trips = []
    for body, ends in _loop_bodies(successors):
        text = "\n".join(line for block in body for line in blocks[block])
        if "s_barrier" not in text or not re.search(r"buffer_load_(dwordx4|b128)", text):
            continue
        most: dict[int, int] = {}
        for block, entries in body.items():
            costs = [cost(line) for line in blocks[block]]
            before = [most[entry] for entry in entries if entry in most] if entries else [0]
            if before and None not in costs:
                most[block] = max(before) + sum(filter(None, costs))
        trips += [most[end] for end in ends if end in most]
    return max(trips)


class Paths:
    """Follows a disassembly down both arms of each branch.

    A path starts with some lanes active, or its first instruction would have done nothing. So it does not
    take an s_cbranch_execz until EXEC has been written. clang leaves such dead branches behind uniform ones.
    """

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._blocks, self._successors = _blocks_of(lines)

    def find(self, pattern: str) -> Iterator[tuple[str, Place]]:
        """Each instruction that starts so, and the place just after it."""
        matches = re.compile(pattern).match
        for number, block in enumerate(self._blocks):
            yield from ((line, (number, index)) for index, line in enumerate(block, 1) if matches(line))

    def follow(
        self, place: Place, count: int, advance: Callable[[int, str], int | None]
    ) -> Iterator[tuple[int, str]]:
        """Each instruction from a place on, with each count that can reach it. None ends a path."""
        pending, seen = [(*place, count, True)], set()
        while pending:
            number, first, count, has_lanes = pending.pop()
            block = self._blocks[number]
            for index in range(first, len(block)):
                yield count, block[index]
                if (count := advance(count, block[index])) is None:
                    break
            else:
                has_lanes = has_lanes and not any(map(WRITES_EXEC.match, block[first:]))
                falls_through = has_lanes and block and block[-1].startswith("s_cbranch_execz")
                successors = [number + 1] if falls_through else self._successors[number]
                fresh = {(following, 0, count, has_lanes) for following in successors} - seen
                seen |= fresh
                pending += fresh

    def within(
        self,
        place: Place,
        window: int,
        cost: Callable[[str], int],
        until: Callable[[str], object] = lambda line: False,
    ) -> Iterator[str]:
        """Each instruction that can issue before the costs of those ahead of it have filled a window."""

        def advance(filled: int, line: str) -> int | None:
            filled += cost(line)
            return None if filled >= window or until(line) else filled

        return (line for _, line in self.follow(place, 0, advance))

    def until(self, place: Place, is_last: Callable[[str], object]) -> Iterator[str]:
        return self.within(place, 1, lambda line: 0, is_last)
