"""Finds the loops of a disassembly, wherever the compiler has laid their blocks out."""

import re
from graphlib import TopologicalSorter

Graph = dict[int, list[int]]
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


def loops_of(lines: list[str]) -> dict[frozenset[int], list[str]]:
    """Each loop's instructions in the order of a trip, with both arms of any branch, by its set of blocks."""
    blocks, successors = _blocks_of(lines)
    forward, backward = _edges_into(successors)
    loops = {}
    for head, ends in backward.items():
        body: Graph = {head: []}
        pending = list(ends)
        while pending:
            if (block := pending.pop()) not in body:
                body[block] = forward[block]
                pending += forward[block] + backward.get(block, [])
        in_order = TopologicalSorter(body).static_order()
        loops[frozenset(body)] = [line for block in in_order for line in blocks[block]]
    return loops
