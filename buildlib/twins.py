"""Targets whose kernels have another's source, to the last macro. Only a wheel needs all of them compiled."""

TWINS = {"gfx1151": "gfx1100", "gfx11-generic": "gfx1100", "gfx12-generic": "gfx1201"}
