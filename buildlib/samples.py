"""A few kernels that stand for many, for checks that are too slow to run on all."""

from collections.abc import Iterable

from buildlib.tables import Kernel

Trait = tuple[str, ...]


def traits(kernel: Kernel) -> set[Trait]:
    """Its source, and each choice that it makes there by name, such as a format. Numbers are mostly sizes."""
    named = (item for item in kernel.constants.items() if not item[1].isdigit() and item[1] != kernel.name)
    return {(str(kernel.source),), *((str(kernel.source), *item) for item in named)}


def sample(kernels: Iterable[Kernel], covered: Iterable[Trait] = ()) -> list[Kernel]:
    """Enough to have every source, and every other trait that is not covered. A tie goes to the first."""
    candidates = [(kernel, traits(kernel)) for kernel in kernels]
    missing = set().union(*(own for _, own in candidates)) - {trait for trait in covered if len(trait) > 1}
    chosen = []
    while missing:
        kernel, own = max(candidates, key=lambda candidate: len(candidate[1] & missing))
        chosen.append(kernel)
        missing -= own
    return chosen


def one_per_source(kernels: Iterable[Kernel]) -> list[Kernel]:
    """The first by name, which has one of the large tiles: 128 comes before 16, 32 and 64."""
    return list({kernel.source: kernel for kernel in reversed(list(kernels))}.values())
