// The constants that a kernel is compiled with. Its row of a variants.def and of tiles.def come from the
// build, its source may define more before it includes anything, and the rest have these defaults.
#pragma once

#include "tile/args.h"

// A_LAYOUT and B_LAYOUT, which tile/operand.h explains. An operand may be both transposed and gathered.
#define K_MAJOR 0
#define TRANSPOSED 1
#define GATHERED 2

#ifndef A_LAYOUT
#define A_LAYOUT K_MAJOR
#endif
#ifndef B_LAYOUT
#define B_LAYOUT K_MAJOR
#endif

// How much of an Output the EPILOGUE honours. A kernel carries no code for the rest.
#define BIASED 0   // the bias
#define FUSED 1    // all of it, but of the activation only its kind
#define GATED 2    // the column scale, the bias, and an expert's whole Activation
#define INTEGERS 3 // none: each 16 bits of the operands are two int8, and the sums are stored as int32

#ifndef EPILOGUE
#define EPILOGUE BIASED
#endif

#ifndef TYPE // of 16-bit matrix instructions
#define TYPE BF16
#endif

#ifndef CUTS_PIECES // K may end inside a piece of either operand
#define CUTS_PIECES 0
#endif

#ifndef RUNS_BACKWARD // workgroups take the last tiles first
#define RUNS_BACKWARD 0
#endif

// Operands may have scales or be preshuffled, and the product may be grouped. scaled/variants.def explains
// the constants that follow.
#ifndef IS_SCALED
#define IS_SCALED 0
#define B_FORMAT AS_BF16
#define SCALING UNSCALED
#define GROUP_K 0
#endif

#ifndef PRODUCT
#define PRODUCT PLAIN
#define A_FORMAT AS_BF16
#endif

#ifndef B_DIRECT
#define B_DIRECT 0
#define SCALES_DIRECT 0
#define SCALE_WORDS 0
#define CLUSTER 1
#define AS_IS 0
#endif

#define B_CODEC CODEC_OF(B_FORMAT)

enum {
    A_BITS = BITS_OF(A_FORMAT),
    B_BITS = BITS_OF(B_FORMAT),
    IS_NATIVE = PRODUCT >= NATIVE_FP8,
    IS_INT4 = B_FORMAT == INT4, // which has zero points
    // B becomes bf16 whatever A is, so A may have any format. Otherwise it has TYPE.
    CONVERTS_A = PRODUCT == DEQUANTIZED && !IS_TYPED_FORMAT(B_FORMAT),
    // Block and group scales do not fold into bf16 exactly, so the accumulators of a step or a group are
    // multiplied by them in fp32 and added to the rest. That is called promotion.
    PROMOTES = SCALING == BLOCK_SCALED || SCALING == GROUP_SCALED,
    // The bytes of scales that the codec takes with each piece.
    PIECE_SCALES = PRODUCT != DEQUANTIZED ? 0
                   : SCALING == NV_SCALED ? 2
                                          : SCALING == MX_SCALED,
    PIECE_SCALE_K = SCALING == NV_SCALED ? (int)NV_BLOCK : (int)MX_BLOCK,
    // The epilogue applies a weight's scales that do not change along K.
    SCALES_COLUMNS = PRODUCT != PLAIN && PRODUCT != NATIVE_MX,
};
