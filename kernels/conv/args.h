// The arguments of convolution's kernels. A row of the output is a pixel, and a column a filter.
#pragma once

#include "conv/axes.h"
#include "tile/args.h"

typedef struct {
    Divisor outputs, taps;
    int32_t size, stride, dilation;
    int32_t padding; // before the first element
    uint32_t bytes;  // from one element to the next
} WindowAxis;

// A 16-bit input, all of which lies within BUFFER_REACH of `data`, with its padding.
typedef struct {
    const char *data;
    WindowAxis axes[CONV_AXES];
    uint32_t image_bytes, channel_bytes;
} Windows;

// From a piece of K to its place in a window.
typedef struct {
    Divisor tap_pieces, line_taps, slice_taps;
    // What an input offset gains, beyond the distance along K, at each new tap, line of taps and slice.
    uint32_t tap_jump, line_jump, slice_jump;
} TapWalk;

// A GEMM in which a row of A is the window of an output pixel, and a row of B a filter. The input has
// unit-stride channels in whole pieces, and A starts where it would if its padding were stored. A filter's
// taps and channels are one run.
typedef struct {
    TileArgs tile;
    Windows input;
    uint32_t padding_bytes; // from A's start to the input's
    TapWalk walk;
} ConvArgs;

enum { SHALLOW_CHANNELS = 128 }; // the most that shallow.c holds in LDS

// The same GEMM on an input of any layout. K runs in the weight's own order, with no zeros before its end.
typedef struct {
    TileArgs tile;
    Windows input;
    Divisor inner;                 // the channels if they are K's inner axis, and else the taps
    int32_t k, has_channels_inner; // a filter has zeros from k to its last piece's end
    ElementType type;
} FirstLayerArgs;

// Its kernel has a table of K, and a bit for each tap of each axis.
enum { FIRST_LAYER_K = 512, FIRST_LAYER_TAPS = 31 };

// The other kernels number their threads across the whole grid.
typedef struct {
    int32_t threads, width; // the second counts workgroups
} ThreadGrid;

enum { CONV_THREADS = 128 };

// A thread's place is a number whose digits count pieces, runs, and two more axes in memory's order.
enum { DEPTHWISE_DIGITS = 4 };

typedef struct {
    ThreadGrid grid;
    Output out;
    int64_t out_step; // elements from one output of a run to the next
    Windows input;
    const char *weight;
    uint32_t filter_bytes, tap_bytes[CONV_AXES]; // in the weight
    Divisor digits[DEPTHWISE_DIGITS];
    ElementType type;
} DepthwiseArgs;

// How many outputs of a run a depthwise thread takes at stride 1, and how many taps along it at once.
enum { DEPTHWISE_RUN = 4, DEPTHWISE_TAPS = 3 };

typedef struct {
    Divisor outputs;
    int32_t taps, stride, dilation;
    int64_t size, padding, bytes, weight_bytes;
} DirectAxis;

// Any convolution, with 64-bit offsets throughout. A thread takes rows that are `gap` apart.
typedef struct {
    ThreadGrid grid;
    Output out;
    const char *input, *weight;
    DirectAxis axes[CONV_AXES];
    int64_t image_bytes, channel_bytes, filter_bytes, weight_channel_bytes;
    Divisor inner;   // `gap` if the output's memory follows rows, and else the columns
    Divisor filters; // of one group
    int32_t channels, rows, gap;
    Format input_format, weight_format;
} DirectArgs;

enum { DIRECT_ROWS = 4 };
