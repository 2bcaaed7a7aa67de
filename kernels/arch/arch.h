// What a kernel may ask of a chip. Builtins, assembly and target macros stay in this folder. Each family
// provides:
//
//   KERNEL(name, threads, Args)    opens a kernel whose one parameter is `const Args args`
//   KERNEL_UP_TO(name, threads, Args)
//                                  one that may be launched with fewer waves
//   KERNEL_SHARING_CU(name, threads, workgroups, Args)
//                                  one whose registers must leave room for so many workgroups on a CU
//   INLINE, SHARED, UNROLL         a device function, a variable in LDS, a loop to unroll fully
//   WAVE_SIZE, thread_id(), lane_id(), wave_id(), group_x(), group_y()
//   DIES                           the L2s that workgroups are sent to round-robin
//   lds_barrier()                  orders a workgroup's LDS accesses and leaves global loads in flight
//   bare_barrier()                 on AMD, a barrier that orders no access
//   Piece                          16 bytes, as the words x, y, z and w
//   Buffer, buffer_at(base), buffer_load(&piece, buffer, offset, valid), load_byte(&LoadedByte, ...)
//                                  a masked lane reads nothing: its piece is zeroed or left as it was
//   extend_byte(loaded), extend_pair(loaded)
//                                  what that byte is worth, or the two of a LoadedPair
//   buffer_stream(...), buffer_share(...)
//                                  loads of data that is used once, and of what only other CUs use again
//   buffer_load_masked(&piece, buffer, offset)
//                                  the same, masked by the offset's bit BUFFER_REACH
//   piece_or_zeros(base, offset), half_or_zeros(base, offset), item_or_zero(base, offset, bytes)
//                                  16 bytes, 8, or 1, 2 or 4; zeros if the offset has the bit BUFFER_REACH
//   item_if(is_wanted, base, offset, bytes)
//                                  the same, and zero unless it is wanted, which a wave's lanes agree on
//   mask_bit(index), masked_by_bit(offset, bits, index)
//                                  the offset with that bit set, if `bits` has mask_bit(index % 32)
//   pair_of_halves(first, second, are_high)
//                                  the low 16 bits of each word, or the high
//   and_or(word, mask, bits)       (word & mask) | bits, of two constants, in one instruction
//   float_from_bits, bits_from_float, double_from_bits, float_from_fp16, fp16_from_float
//   exact_fp16_pair(low, high)     of two floats that need no rounding
//   bytes_less(first, second, byte, subtrahend)
//                                  a FloatPair of that unsigned byte of each word, less a whole number
//   quick_exp2(value), quick_reciprocal(value)
//   has_dot2(type), dot2(type, a, b, sum), wave_sum(value), from_lane_in_quad(value, distance)
//   DOT2_IS_CHEAPER                true if dot2 takes the VALU fewer cycles for one token than a matrix step
//   from_lane(value, lane)         each lane names its own source; every lane must call it
//   wave_ballot(value), count_bits(bits)
//                                  a bit for each lane whose value is true; every lane must call it
//   prefetch_pieces(first, count), await_previous_kernel(), admit_next_kernel()
//                                  where kernels overlap, one that was admitted early may only prefetch until
//                                  it has awaited; elsewhere these do nothing
//
// To steer the compiler:
//
//   keep_order()                   nothing is scheduled across it
//   HOLD(value), HOLD_SCALAR(value)
//                                  the value is computed by now, and the compiler forgets how
//   FORGET(value)                  it only forgets
//   same_in_wave(value)            tells it so; every lane must call it
//   READ_AFRESH(args)              a pointer to them, through which they are loaded now and not at the start
//   opaque_offset(offset), opaque_address(address)
//                                  keep it from working a load's address out afresh in each trip
//   for_broadcast(value)           a float that neighbouring elements are all multiplied by, or added to
//   pair_for_broadcast(&a, &b)     two of them
//   mark_path(path, formats)       opens an arm of a branch that only those formats take, a bit for each; it
//                                  stays a branch, and benchmarks/valu_load.py finds it in the machine code
//   LOADS_RETURN_IN_ORDER          true if a wave can wait for a load and leave later ones in flight
//   SHUFFLES_SECOND_OPERAND        true if a matrix step's `b` wants its registers in another order than
//   loads give LOADS_CROSS_BRANCHES           defined if a branch does not wait for the loads before it
//
// One matrix step adds 16 x 16 sums over 32 of K, whichever instructions that takes. A sum does not depend on
// the order of K while both operands share it, so fragments keep memory's order.
//
//   Fragment                       a lane's share of an operand: FRAGMENT_PIECES pieces
//   fragment_row(lane, i), fragment_column(lane, i)
//                                  the row that piece i comes from, and which of the row's four pieces it is
//   from_column(words, i, column)  of a word for each piece, the one that piece i's row has in that column
//   trade_across_columns(low, high, distance)
//                                  likewise; columns that differ in the bit `distance` pair up, and the
//                                  first's `high` changes places with the second's `low`
//   FRAGMENT_ROW_PAD, fragment_swizzle(row, piece)
//                                  pieces to add to a row in LDS, and a piece's place in it, so that fragment
//                                  reads meet no bank conflict; rows are a multiple of 16 pieces long
//   Accumulator, acc_row(lane, i), acc_column(lane, i)
//                                  a lane's ACC_VALUES sums; rows follow `a` and columns follow `b`
//   ACC_RUN                        how many of its values in a row have consecutive acc_row()
//   ACC_COLUMNS                    how many acc_column() a lane has; value i has the (i / 2 % ACC_COLUMNS)th
//   matrix_step(type, a, b, acc), add_elementwise_product(acc, a, b)
//
// For the tile engine, whose rows in LDS are 128 bytes long:
//
//   row_swizzle(row)               what a piece's place in its row is XORed with
//   slice_step(type, a, b, acc)    one matrix instruction's depth: SLICE_PIECES of K
//   int8_step(a, b, acc)           the same on signed bytes, for an `acc` that holds the bits of int32
//   slice_column(lane, i)          which of row lane % 16's pieces is the ith of a lane's SLICE_LANE_PIECES
//   read_slice_piece(place)        reads that piece from LDS, in the form that slice_step() takes
//   as_slice_piece(piece)          gives that form to one that was loaded otherwise
//   slice_piece_of(fragment, i)    the ith piece of the slices that a fragment makes, in that form too
//   raise_priority(), lower_priority()
//
// With FRAGMENTS_PERMUTE_K, a fragment's instructions sum other parts of K than a slice's do, unless its
// pieces have been through in_order_of_slices(piece).
//
// With HAS_COPY_TO_LDS:
//
//   copy_to_lds(first, base, offset)
//                                  lane l fills first[l]; with zeros, if its offset has the bit BUFFER_REACH
//   Cursor, cursor_at(base), advance_cursor(&cursor, bytes), copy_at_cursor(first, cursor, offset)
//                                  the same from a base that is cheap to move on
//   row_copy_offset(offset), copy_row_at_cursor(first, cursor, &that_offset)
//                                  the same for rows whose sums are unused if masked: that bit may be ignored
//   copy_item_at_cursor(first, cursor, offset, is_word)
//                                  on gfx950, a word or a byte to a word, for MX scales
//   AWAIT_COPIES(left)             until the thread has no more than so many in flight
//   copy_barrier()                 an lds_barrier() that leaves copies in flight
//   HAS_SCALAR_COPY_PLACE          defined if a copy's place in LDS takes no vector register
//
// With HAS_FP8, where NATIVE_E4M3 is the chip's own e4m3:
//
//   fp8_step(a, b, acc)            multiplies a row's slices over 128 of K
//
// With HAS_WIDE_MATRIX, in waves of 64:
//
//   fp32_step(a, b, sums), fp64_step(a, b, sums)
//                                  add 16 x 16 sums over 4 of K; a lane gives element lane / 16 of row lane %
//                                  16
//   wide_acc_row(is_fp64, lane, i) the row of `a` that sum i is for
//
// With HAS_MX:
//
//   MX_STEP(a_format, a, a_scale, b_format, b, b_scale, acc)
//   MX_STEP_BY_BYTE(byte, ...)     on gfx950, the same with that byte of each scale
//   MX_SCALE_BYTES                 a lane's scale is its row's four bytes, or only byte lane / 16 of them
//
// With HAS_AGPRS, HOLD_IN_AGPRS(acc) puts it in the registers that only matrix instructions use. With
// HAS_TDM, there is amd/tdm.h. With HAS_BF16_PAIR, bf16_pair(low, high) rounds two floats in one instruction.
//
// For formats/, NVIDIA has HAS_BF16_PRODUCT, with bf16_product(a, b), bf16_difference(a, b) and
// signed_pair(). AMD has pick_bytes(high, low, selectors), floats_of_fp8(is_e5m2, word, factor, values) with
// HAS_FP8, and convert_scaled(format, word, scale, pairs) and convert_fp4_times() with HAS_SCALED_CONVERSION.
#pragma once

#if defined(__CUDACC__)
#include "arch/nvidia/tiles.h"
#ifdef LAUNCHES_EARLY
#include "arch/sm90/early_launch.h"
#endif
#elif defined(__GFX9__)
#include "arch/amd/cdna.h"
#elif defined(__gfx1250__) // before __GFX12__, which it also defines
#include "arch/amd/gfx1250.h"
#elif defined(__GFX12__)
#include "arch/amd/gfx12.h"
#elif defined(__GFX11__)
#include "arch/amd/gfx11.h"
#else
#error "amdkern has no arch header for this target"
#endif

#ifdef HAS_FP8
enum { HAS_FNUZ = NATIVE_E4M3 == E4M3_FNUZ };
#else
enum { HAS_FNUZ = false };
#endif

#ifndef HAS_MX
enum { MX_SCALE_BYTES = 1 };
#endif

enum { FRAGMENT_SLICE_PIECES = MATRIX_STEP_PIECES / SLICE_PIECES * SLICE_LANE_PIECES };

typedef struct {
    Piece piece[FRAGMENT_SLICE_PIECES];
} Slices;

INLINE Slices slices_of(Fragment fragment) {
    Slices slices;
    UNROLL
    for (int i = 0; i < FRAGMENT_SLICE_PIECES; i++) slices.piece[i] = slice_piece_of(fragment, i);
    return slices;
}

#ifndef HAS_MASKED_BY_BIT
INLINE uint32_t mask_bit(int index) { return BUFFER_REACH >> index; }

INLINE uint32_t masked_by_bit(uint32_t offset, uint32_t bits, uint32_t index) {
    return offset | (bits << index % 32 & BUFFER_REACH);
}
#endif
