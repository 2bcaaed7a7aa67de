// The scales and zero points of a weight's groups, on their way to floats. The length of a group and the
// format of its scale are known only at run time.
#pragma once

#include "tile/addresses.h"

// One of the two tables, from a tile's corner.
typedef struct {
    const char *data;
    uint32_t stride; // from group to group
    int group_log2;
} GroupTable;

typedef struct {
    GroupTable scales, zeros;
    Format format;
    bool has_zeros;
} GroupTables;

// `row` counts from the tile's corner, here and below.
INLINE int row_of_scales(const TileArgs *args, Tile tile, int row) {
    return block_of_row(&READ_AFRESH(*args)->scale_map.parts,
                        weight_row(&args->out.activation, tile.first_column, false) + row,
                        args->b.scale_rows_log2);
}

INLINE GroupTable table_from(const ItemView *view, int batch, int row, int group_log2) {
    const GroupTable table = {view->data + batch * view->batch_stride + row * view->row_stride,
                              (uint32_t)view->item_stride, group_log2};
    return table;
}

INLINE GroupTables group_tables_of(const TileArgs *args, Tile tile) {
    const ScaleMap *map = &args->scale_map;
    const int corner = weight_row(&args->out.activation, tile.first_column, false);
    const GroupTables tables = {table_from(&args->b.scales, tile.batch,
                                           B_CODEC == FP8 ? row_of_scales(args, tile, 0) : corner,
                                           map->group_log2),
                                table_from(&map->zeros, tile.batch, corner, map->group_log2),
                                args->b.scale_format, map->zeros.data != 0};
    return tables;
}

// A lane's `k` is below 128, or below the K of which the base's is a multiple.
INLINE uint32_t group_offset(GroupTable table, int k) {
    return ((uint32_t)k >> table.group_log2) * table.stride;
}

INLINE const char *group_base(GroupTable table, int k) {
    return opaque_address(table.data + (uint64_t)((uint32_t)k >> table.group_log2) * table.stride);
}

// Only fp8 has blocks of several rows.
INLINE uint32_t scale_row_offset(const TileArgs *args, Tile tile, int row) {
    if (B_CODEC == FP8) row = row_of_scales(args, tile, row) - row_of_scales(args, tile, 0);
    return (uint32_t)row * (uint32_t)args->b.scales.row_stride;
}

INLINE uint32_t zero_row_offset(const TileArgs *args, int row) {
    return (uint32_t)row * (uint32_t)args->scale_map.zeros.row_stride;
}

// A branch round a load would wait for it, so there is one for each size, and all but one are masked.
typedef struct {
    uint32_t byte;
    LoadedPair pair;
    uint32_t word;
} LoadedScale;

INLINE LoadedScale fetch_group_scale(const GroupTables *tables, int k, uint32_t offset, bool exists) {
    const char *base = group_base(tables->scales, k);
    const Format format = tables->format;
    const LoadedScale loaded = {B_CODEC == FP8 ? item_if(exists && format == E8M0, base, offset, 1) : 0,
                                (LoadedPair)item_if(exists && format < AS_FP32, base, offset, 2),
                                item_if(exists && format == AS_FP32, base, offset, 4)};
    return loaded;
}

// A masked one is finite, so it does no harm to the zeros that it multiplies.
INLINE float group_scale(const GroupTables *tables, LoadedScale loaded) {
    HOLD(loaded.pair); // or the compiler widens it just after the load, and waits for it there
    if (B_CODEC == FP8) HOLD(loaded.byte);
    const uint32_t pair = extend_pair(loaded.pair);
    float of_fp16 = widen(FP16, (uint16_t)pair);
    FORGET(of_fp16); // or the choice becomes a branch
    uint32_t of_others = pair << 16 | loaded.word;
    // E8M0's least is a subnormal. Its NaN comes as an infinity, and zero times that is a NaN again.
    if (B_CODEC == FP8) {
        const uint32_t least = tables->format == E8M0 ? 1U << (FLOAT_MANTISSA - 1) : 0;
        const float power = float_from_bits(greater(loaded.byte << FLOAT_MANTISSA, least));
        of_others |= bits_from_float(power * 0 + power);
    }
    return tables->format == AS_FP16 ? of_fp16 : float_from_bits(of_others);
}

INLINE LoadedByte fetch_zero(const GroupTables *tables, int k, uint32_t offset, bool exists) {
    return (LoadedByte)item_if(exists && tables->has_zeros, group_base(tables->zeros, k), offset, 1);
}

// To add to what that has loaded.
INLINE uint32_t zero_if_unstored(const GroupTables *tables) {
    return tables->has_zeros ? 0 : (uint32_t)UNSTORED_ZERO;
}
