// What a kernel may ask of a chip. Each family's header provides:
//
//   KERNEL(name, threads, Args)    opens a kernel whose one parameter is `const Args args`
//   INLINE, SHARED, UNROLL         a device function, a variable in LDS, a loop to unroll fully
//   WAVE_SIZE, thread_id(), lane_id(), wave_id(), group_x(), group_y()
//   lds_barrier()                  orders a workgroup's LDS accesses and leaves global loads in flight
//   keep_order()                   the compiler schedules nothing across it
//   HOLD(value), HOLD_SCALAR(value)
//                                  the value is computed by now, and the compiler forgets how
//   READ_AFRESH(args)              a pointer to them, through which they are loaded now and not at the start
//   opaque_offset(offset), opaque_address(address)
//                                  keep the compiler from working a load's address out afresh in each trip
//   for_broadcast(value)           a float that neighbouring elements are all multiplied by, or added to
//   Piece                          16 bytes, as the words x, y, z and w
//   Buffer, buffer_at(base), buffer_load(&piece, buffer, offset, valid), buffer_stream(...), load_byte(...)
//                                  a masked lane reads nothing: its piece is zeroed or left as it was;
//                                  `stream` is for data that is used once
//   piece_or_zeros(base, offset), half_or_zeros(base, offset), item_or_zero(base, offset, bytes)
//                                  16 bytes, 8, or 1, 2 or 4; zeros if the offset has the bit BUFFER_REACH
//   pair_of_halves(first, second, are_high)
//                                  the low 16 bits of each word, or the high
//   prefetch_pieces(first, count), await_previous_kernel(), admit_next_kernel()
//                                  a kernel that was admitted early may only prefetch until it has awaited
//   float_from_bits, bits_from_float, float_from_fp16, fp16_from_float
//   quick_exp2(value), quick_reciprocal(value)
//   same_in_wave(value)            tells the compiler so; every lane must call it
//   has_dot2(type), dot2(type, a, b, sum), wave_sum(value), from_lane_in_quad(value, distance)
//   from_lane(value, lane)         each lane names its own source; every lane must call it
//
// and one matrix step, 16 x 16 sums over 32 of K, whichever instructions that takes:
//
//   Fragment                       a lane's share of an operand: FRAGMENT_PIECES pieces
//   fragment_row(lane, i), fragment_column(lane, i)
//                                  the row that piece i comes from, and which of the row's four pieces it is
//   FRAGMENT_ROW_PAD, fragment_swizzle(row, piece)
//                                  pieces to add to a row in LDS, and a piece's place in it, so that fragment
//                                  reads meet no bank conflict; rows are a multiple of 16 pieces long
//   Sums, acc_row(lane, i), acc_column(lane, i)
//                                  a lane's ACC_VALUES results; rows follow `a` and columns follow `b`
//   matrix_step(type, a, b, sums)
//
// A sum does not depend on the order of K while both operands share it, so fragments keep memory's order.
//
// For the tile engine, whose rows in LDS are 128 bytes long:
//
//   KERNEL_SHARING_CU(name, threads, workgroups, Args)
//                                  a KERNEL whose registers must leave room for so many workgroups on a CU
//   KERNEL_UP_TO(name, threads, Args)
//                                  a KERNEL that may be launched with fewer waves
//   LARGE_SHARED(Type, name)       a pointer to as much LDS as a workgroup may have
//   DIES                           the L2s that workgroups are dealt to in turn
//   row_swizzle(row)               what a piece's place in its row is XORed with
//   ACC_RUN                        how many of a lane's sums in a row have consecutive acc_row()
//   ACC_COLUMNS                    how many acc_column() a lane has; sum i has the (i / 2 % ACC_COLUMNS)th
//
// With HAS_BF16_PAIR:
//
//   bf16_pair(low, high)           narrows two floats in one instruction
//
// With HAS_COPY_TO_LDS:
//
//   copy_to_lds(first, base, offset)
//                                  lane l fills first[l]; with zeros, if its offset has the bit BUFFER_REACH
//   Cursor, cursor_at(base), advance_cursor(&cursor, bytes), copy_at_cursor(first, cursor, offset)
//                                  the same from a base that is cheap to move on
//   row_copy_offset(offset), copy_row_at_cursor(first, cursor, &that_offset)
//                                  the same for rows whose sums are unused if masked: that bit may be ignored
//   AWAIT_COPIES(batches_left, batch_size)
//   copy_barrier()                 an lds_barrier() that leaves copies in flight
//   masked_by_bit(offset, bits, index)
//                                  with HAS_MASKED_BY_BIT, the quickest way to that bit from one of `bits`
//   HAS_SCALAR_COPY_PLACE          defined if a copy's place in LDS takes no vector register
//
// With HAS_WARPGROUPS, the products of arch/sm90/wgmma.h, the signals and copies of arch/sm90/warpgroups.h,
// and the boxes of arch/sm90/tma.h. Without:
//
//   slice_step(type, a, b, sums)   one matrix step over SLICE_PIECES of K
//   slice_column(lane, i)          which of row lane % 16's pieces is the ith of a lane's SLICE_LANE_PIECES
//   raise_priority(), lower_priority()
//   pick_bytes(high, low, selectors)
//                                  each byte of `selectors` picks one of the eight
//
// With HAS_FP8, where NATIVE_E4M3 is the chip's own e4m3, and fragments are a row's slices over 128 of K:
//
//   floats_of_fp8(word, values)    on AMD, widens four
//   fp8_step(a, b, sums)           on AMD, one matrix step
//
// With HAS_MX:
//
//   MX_STEP(a_format, a, a_scale, b_format, b, b_scale, sums)
//   MX_SCALE_BYTES                 a lane's scale is its row's four bytes, or only byte lane / 16 of them
//
// With HAS_AGPRS, HOLD_IN_AGPRS(sums) puts them in a file of registers that only matrix instructions
// use.
//
// With HAS_SCALED_CONVERSION, or with HAS_BF16_PRODUCT, what formats/dequantize.h uses. With HAS_TDM, the
// copies and barriers of arch/amd/tdm.h.
#pragma once

#ifndef __cplusplus // where static_assert is a keyword, and a GPU compiler need have no C library
#include <assert.h>
#endif

#include "common/element.h"

enum { MATRIX_SIDE = 16, MATRIX_STEP_PIECES = 4 };

#define UNROLL _Pragma("unroll")
#ifdef __clang__ // which would otherwise unroll by vectorising
#define NO_UNROLL _Pragma("clang loop unroll(disable) vectorize(disable) interleave(disable)")
#else
#define NO_UNROLL _Pragma("unroll 1")
#endif

#if defined(__CUDACC__)
#include "arch/nvidia/nvidia.h"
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
