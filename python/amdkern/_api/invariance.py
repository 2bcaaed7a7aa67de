"""The mode in which a row's bits do not depend on its batch."""

from amdkern import _C


def set_batch_invariant(enabled: bool) -> None:
    """Make each row's bits depend on that row and the weights alone, in every thread's later calls.

    It covers the GEMMs, expert layers and forward convolution, whatever the number of rows, their order or
    the routing of the others. AMDKERN_BATCH_INVARIANT=1 turns it on from the start.
    """
    if not isinstance(enabled, bool):
        raise TypeError(f"enabled is {enabled!r}, but must be True or False")
    _C.set_batch_invariant(enabled)


def is_batch_invariant() -> bool:
    return _C.is_batch_invariant()
