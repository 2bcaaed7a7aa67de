"""The words of MIOpenDriver's convolution commands."""

import difflib

PROGRAM = "MIOpenDriver"
DTYPES = {"conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16"}

# Each short flag, its long name, and its default.
PROBLEM = {
    "n": ("batchsize", "100"),
    "c": ("in_channels", "3"),
    "k": ("out_channels", "32"),
    "g": ("group_count", "1"),
    "_": ("spatial_dim", "2"),
    "F": ("forw", "0"),
    "m": ("mode", "conv"),
    "b": ("bias", "0"),
    "z": ("pad_mode", "default"),
    "I": ("in_layout", ""),
    "O": ("out_layout", ""),
    "f": ("fil_layout", ""),
    **{
        short: (f"{name}_{axis}", default)
        for shorts, name, default in (
            ("!HW", "in", "32"),
            ("@yx", "fil", "3"),
            ("#uv", "conv_stride", "1"),
            ("$pq", "pad", "0"),
            ("^lj", "dilation", "1"),
            ("%YX", "trans_output_pad", "0"),
        )
        for short, axis in zip(shorts, "dhw", strict=True)
    },
}
# With any other value, these ask for something else than amdkern computes.
FIXED = {
    "r": ("pad_val", "0"),
    "Z": ("tensor_vect", "0"),
    "L": ("vector_length", "1"),
    "U": ("in_cast_type", "-1"),
    "T": ("out_cast_type", "-1"),
    "R": ("wei_cast_type", "-1"),
}
# The profiler does these anyway.
USUAL = {"t": ("time", "1"), "V": ("verify", "1")}
FLAGS = PROBLEM | FIXED | USUAL
_NAMES = {spelling: name for short, (name, _) in FLAGS.items() for spelling in (short, name)}
_IDLE_SHORTS = "iCwsPodeaDSG"  # the driver's other flags, none of which changes the problem

# What MIOpen logs of every convolution, in its order. It ends each command with -F and -t.
LOGGED = [FLAGS[short][0] for short in "ncHWkyxpquvljmg"]
ENDING = {"forw", "time"}


def name_of(flag: str) -> str | None:
    """Dashes are not counted, because word processors make one of two."""
    return _NAMES.get(flag.lstrip("-")) if flag.startswith("-") else None


def meant_by(flag: str) -> str | None:
    """The flag of the problem that an unknown one looks like a slip for."""
    word = flag.lstrip("-")
    if len(word) == 1:
        return f"-{word.swapcase()}" if word.swapcase() in PROBLEM and word not in _IDLE_SHORTS else None
    close = difflib.get_close_matches(word.lower(), [name for name, _ in PROBLEM.values()], 1, 0.8)
    return f"--{close[0]}" if close else None
