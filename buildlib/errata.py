"""What the build does about faults of the chips that clang 22 has no workaround for. See docs/errata.md."""

from buildlib.tables import Target

# By the start of a target's name, the instructions that the compiler must do without.
NO_DUAL_ISSUE = ("-mllvm", "-amdgpu-enable-vopd=0")
NO_FMA_MIX = ("-Xclang", "-target-feature", "-Xclang", "-fma-mix-insts")
NO_BITOP3 = ("-Xclang", "-target-feature", "-Xclang", "-bitop3-insts")
AVOIDED = (
    (("gfx11",), NO_DUAL_ISSUE),  # a pair can lose its interlock
    (("gfx1250",), NO_DUAL_ISSUE),  # clang does not pad a pair after a WMMA or a transcendental
    (("gfx942", "gfx950"), NO_FMA_MIX),  # nor every use of a register that was written by halves
    (("gfx950", "gfx1250"), NO_BITOP3),  # it can give v_bitop3 a wrong truth table
)

# The first access to memory must stand outside any clause. As inline assembly, the compiler would schedule
# its own loads into this, and so it goes in between compiling and assembling.
GFX1250_PROLOGUE = (
    "s_mov_b64 s[64:65], 0",
    "v_nop",
    "global_prefetch_b8 v0, s[64:65] scope:SCOPE_SE th:TH_LOAD_RT",
)


def flags(target: Target) -> list[str]:
    return [flag for chips, avoided in AVOIDED if target.name.startswith(chips) for flag in avoided]


def prologue(target: Target) -> tuple[str, ...]:
    """The instructions that each kernel must start with."""
    return GFX1250_PROLOGUE if target.name == "gfx1250" else ()
