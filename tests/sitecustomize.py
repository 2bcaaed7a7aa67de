"""Python runs this first in each process that a test starts, as this folder is on its PYTHONPATH."""

import gc

# Importing torch or vLLM makes a million objects, and the collector would search them over and over.
gc.set_threshold(100_000)
