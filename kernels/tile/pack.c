// Brings operands into the layout that the engine loads: NCHW to NHWC above all.
#include "formats/fp8.h"
#include "tile/pass_args.h"
#include "util/octet.h"
#include "util/pixels.h"

// Element `index` of two pieces, as one word.
INLINE uint32_t pair_at(Piece low, Piece high, int index) {
    return pair_of_halves(word_of(low, index / 2), word_of(high, index / 2), index % 2);
}

// Eight channels of eight pixels turn over in a thread's registers. Lanes tile both axes, so that loads and
// stores alike cover whole sectors with no trip through LDS.
INLINE void transpose(const uint16_t *from, int64_t channel_stride, int channels, Piece *to, int row_pieces) {
    Piece of[PIECE_ELEMENTS] = {{0}};
    UNROLL
    for (int channel = 0; channel < PIECE_ELEMENTS; channel++)
        if (channel < channels) of[channel] = *(const Piece *)(from + channel * channel_stride);
    UNROLL
    for (int pixel = 0; pixel < PIECE_ELEMENTS; pixel++) {
        const Piece transposed = {pair_at(of[0], of[1], pixel), pair_at(of[2], of[3], pixel),
                                  pair_at(of[4], of[5], pixel), pair_at(of[6], of[7], pixel)};
        to[(int64_t)pixel * row_pieces] = transposed;
    }
}

// Exact, as either 16-bit type holds every fp8 value.
INLINE Piece dequantize_codes(const PackJob *job, const uint8_t *first, int64_t stride, int count) {
    float values[PIECE_ELEMENTS];
    UNROLL
    for (int i = 0; i < PIECE_ELEMENTS; i++)
        values[i] = fp8_value(job->format, i < count ? first[i * stride] : 0);
    return job->type == FP16 ? narrowed(FP16, values) : narrowed(BF16, values);
}

INLINE void pack_block(const PackJob *job, int block) {
    const int down = (int)divide((uint32_t)block, job->blocks_across), shift = job->block_width_log2;
    const int across = block - down * (int)job->blocks_across.value;
    const int piece = (across << shift) + (thread_id() & ((1 << shift) - 1));
    const int row =
        (down * (PASS_THREADS >> shift) + (thread_id() >> shift)) * (job->transposes ? PIECE_ELEMENTS : 1);
    if (piece >= job->row_pieces || row >= job->rows) return;

    const int group = (int)divide((uint32_t)piece, job->group_pieces);
    const int channel = (piece - group * (int)job->group_pieces.value) * PIECE_ELEMENTS;
    const int64_t stride = job->from.column_stride;
    const int image = (int)divide((uint32_t)row, job->image_rows);
    const int64_t offset = image * job->image_stride +
                           row_offset(&job->from, row - image * (int)job->image_rows.value) +
                           (int64_t)(group * job->channels + channel) * stride;
    const uint16_t *from = (const uint16_t *)job->from.data + offset;
    Piece *to = (Piece *)job->to + (int64_t)row * job->row_pieces + piece;
    if (is_quantized(job->format))
        *to =
            dequantize_codes(job, (const uint8_t *)job->from.data + offset, stride, job->channels - channel);
    else if (job->transposes)
        transpose(from, stride, job->channels - channel, to, job->row_pieces);
    else
        *to = gather_piece(from, stride, job->channels - channel);
}

KERNEL(KERNEL_NAME, PASS_THREADS, PackArgs) {
    await_previous_kernel();
    admit_next_kernel();
    NO_UNROLL
    for (int block = group_x(); block < args.a.blocks + args.b.blocks; block += args.workgroups) {
        if (block < args.b.blocks) // first, as its gathers take longest
            pack_block(&args.b, block);
        else // from the end, which the layer before has left in the cache
            pack_block(&args.a, args.a.blocks + args.b.blocks - 1 - block);
    }
}
