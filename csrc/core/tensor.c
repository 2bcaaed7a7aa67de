#include "core/tensor.h"

#include <inttypes.h>
#include <string.h>

// More than any machine addresses, and little enough that sums of a few such spans fit in 64 bits.
static const int64_t MAX_BYTES = INT64_C(1) << 60;

static bool place_from_dlpack(Tensor *tensor, DLDevice device, Error *error) {
    switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost: tensor->place = (Place){CPU, 0}; return true;
    case kDLCUDA:
    case kDLCUDAManaged: tensor->place = (Place){CUDA, device.device_id}; return true;
    case kDLROCM: tensor->place = (Place){HIP, device.device_id}; return true;
    default:
        return FAIL(error, VALUE_ERROR,
                    "%s is on DLPack device type %d, but must be on the CPU, ROCm or CUDA", tensor->name,
                    (int)device.device_type);
    }
}

static bool too_large(const Tensor *tensor, Error *error) {
    return FAIL(error, VALUE_ERROR, "%s has shape %s, which with its strides is more than can be addressed",
                tensor->name, shape_text(tensor).chars);
}

int64_t item_bytes(const Tensor *tensor) { return (tensor->dtype.bits * tensor->dtype.lanes + 7) / 8; }

bool make_contiguous(Tensor *tensor, Error *error) {
    int64_t count = 1, bytes = 0;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        const int64_t size = tensor->shape[axis];
        tensor->strides[axis] = size > 1 ? count : 0;
        if (size < 0 || (size && __builtin_mul_overflow(count, size, &count)))
            return too_large(tensor, error);
    }
    if (__builtin_mul_overflow(count, item_bytes(tensor), &bytes) || bytes > MAX_BYTES)
        return too_large(tensor, error);
    return true;
}

void begin_result(Tensor *result, Place place) {
    result->name = "the result";
    result->data = NULL;
    result->place = place;
}

void move_axis_innermost(Tensor *tensor, int axis) {
    if (tensor->shape[axis] <= 1) return;
    tensor->strides[axis] = 1;
    for (int later = axis + 1; later < tensor->rank; later++) tensor->strides[later] *= tensor->shape[axis];
}

bool is_row_major(const Tensor *tensor) {
    int64_t count = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] <= 1) continue;
        if (tensor->strides[axis] != count) return false;
        count *= tensor->shape[axis];
    }
    return true;
}

static bool take_strides(Tensor *tensor, const int64_t *strides, Error *error) {
    int64_t room = MAX_BYTES;
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] <= 1) continue;
        int64_t span = 0;
        if (__builtin_mul_overflow(strides[axis], (tensor->shape[axis] - 1) * item_bytes(tensor), &span) ||
            span > room || span < -room)
            return too_large(tensor, error);
        room -= span < 0 ? -span : span;
        tensor->strides[axis] = strides[axis];
    }
    return true;
}

bool tensor_from_dlpack(Tensor *tensor, const char *name, const DLTensor *source, Error *error) {
    if (source->ndim < 0 || source->ndim > MAX_RANK)
        return FAIL(error, VALUE_ERROR, "%s has %d axes, but may have %d at most", name, source->ndim,
                    MAX_RANK);
    tensor->name = name;
    tensor->data = source->data ? (char *)source->data + source->byte_offset : NULL;
    tensor->dtype = source->dtype;
    tensor->writable = true;
    tensor->rank = source->ndim;
    for (int axis = 0; axis < source->ndim; axis++) tensor->shape[axis] = source->shape[axis];
    if (!place_from_dlpack(tensor, source->device, error) || !make_contiguous(tensor, error)) return false;
    if (is_empty(tensor)) return true;
    if (!tensor->data)
        return FAIL(error, VALUE_ERROR, "%s has shape %s but no memory", name, shape_text(tensor).chars);
    return !source->strides || take_strides(tensor, source->strides, error);
}

bool is_empty(const Tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] == 0) return true;
    return false;
}

bool holds_one(const Tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] != 1) return false;
    return true;
}

int64_t only_stride(const Tensor *tensor, int first) {
    int64_t stride = 0;
    for (int axis = first; axis < tensor->rank; axis++) stride += tensor->strides[axis];
    return stride;
}

bool fits_in(const Tensor *tensor, int64_t bytes) {
    if (is_empty(tensor)) return true;
    int64_t last = 0;
    for (int axis = 0; axis < tensor->rank; axis++) last += (tensor->shape[axis] - 1) * tensor->strides[axis];
    return (last + 1) * item_bytes(tensor) <= bytes;
}

bool same_shape(const Tensor *a, const Tensor *b) {
    return a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0;
}

bool same_dtype(DLDataType a, DLDataType b) {
    return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

DLDataType dtype_of(ElementType type) {
    return (DLDataType){type == BF16 ? kDLBfloat : kDLFloat, (uint8_t)(8 * element_bytes(type)), 1};
}

bool element_type_of(DLDataType dtype, ElementType *type) {
    for (int candidate = BF16; candidate <= FP32; candidate++) {
        *type = (ElementType)candidate;
        if (same_dtype(dtype, dtype_of(*type))) return true;
    }
    return false;
}

static const DLDataType format_dtypes[] = {
#define FORMAT(name, bits, codec, code, key) {code, bits, (bits) < 8 ? 8 / (bits) : 1},
#include "formats/formats.def"
#undef FORMAT
};
enum { FORMAT_COUNT = sizeof format_dtypes / sizeof *format_dtypes };

DLDataType dtype_of_format(Format format) { return format_dtypes[format]; }

static bool is_byte(DLDataType dtype) {
    return same_dtype(dtype, BYTE_DTYPE) || same_dtype(dtype, (DLDataType){kDLInt, 8, 1});
}

bool format_in_codec(DLDataType dtype, Codec codec, Format *format) {
    for (*format = 0; (int)*format < FORMAT_COUNT; ++*format)
        if (codec_of(*format) == codec &&
            (same_dtype(dtype, format_dtypes[*format]) || (is_packed(*format) && is_byte(dtype))))
            return true;
    *format = AS_BF16;
    return false;
}

// Bare bytes are packed fp4, as checkpoints store it. Another format in bytes is found by format_in_codec().
bool format_of(DLDataType dtype, Format *format) {
    *format = E2M1;
    if (is_byte(dtype)) return true;
    for (int candidate = 0; candidate < FORMAT_COUNT; candidate++) {
        if (!same_dtype(dtype, format_dtypes[candidate])) continue;
        *format = (Format)candidate;
        return true;
    }
    return false;
}

const char *element_name(ElementType type) {
    static const char *const names[] = {[BF16] = "bfloat16", [FP16] = "float16", [FP32] = "float32"};
    return names[type];
}

Text dtype_text(DLDataType dtype) {
    static const char *const sized[] = {[kDLInt] = "int",
                                        [kDLUInt] = "uint",
                                        [kDLFloat] = "float",
                                        [kDLBfloat] = "bfloat",
                                        [kDLComplex] = "complex"};
    static const char *const named[] = {[kDLBool] = "bool",
                                        [kDLFloat8_e4m3fn] = "float8_e4m3fn",
                                        [kDLFloat8_e4m3fnuz] = "float8_e4m3fnuz",
                                        [kDLFloat8_e5m2] = "float8_e5m2",
                                        [kDLFloat8_e5m2fnuz] = "float8_e5m2fnuz",
                                        [kDLFloat8_e8m0fnu] = "float8_e8m0fnu",
                                        [kDLFloat4_e2m1fn] = "float4_e2m1fn"};
    Text text = {""};
    if (dtype.code < sizeof sized / sizeof *sized && sized[dtype.code])
        append(&text, "%s%d", sized[dtype.code], dtype.bits);
    else if (dtype.code < sizeof named / sizeof *named && named[dtype.code])
        append(&text, "%s", named[dtype.code]);
    else
        append(&text, "DLPack type %d of %d bits", dtype.code, dtype.bits);
    if (dtype.lanes != 1) append(&text, "_x%d", dtype.lanes);
    return text;
}

Text format_text(Format format) {
    return format == INT4      ? (Text){"int4"}
           : format == NV_E2M1 ? (Text){"nvfp4"}
                               : dtype_text(dtype_of_format(format));
}

Text type_text(const Tensor *tensor) { return tensor ? dtype_text(tensor->dtype) : (Text){"None"}; }

Text shape_text(const Tensor *tensor) {
    Text text = {"["};
    for (int axis = 0; axis < tensor->rank; axis++)
        append(&text, "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    append(&text, "]");
    return text;
}

Text place_text(Place place) {
    Text text = {""};
    append(&text, "%s", platform_name(place.platform));
    if (place.platform != CPU) append(&text, ":%d", place.index);
    return text;
}

bool check_same_place(const Tensor *tensor, const Tensor *first, Error *error) {
    if (!tensor ||
        (tensor->place.platform == first->place.platform && tensor->place.index == first->place.index))
        return true;
    return FAIL(error, VALUE_ERROR, "%s is on device %s, but must be on %s like %s", tensor->name,
                place_text(tensor->place).chars, place_text(first->place).chars, first->name);
}

bool check_matches(const Tensor *out, const Tensor *wanted, Error *error) {
    if (!same_dtype(out->dtype, wanted->dtype))
        return FAIL(error, TYPE_ERROR, "%s is %s, but the result is %s; out_dtype= chooses its type",
                    out->name, dtype_text(out->dtype).chars, dtype_text(wanted->dtype).chars);
    if (!same_shape(out, wanted))
        return FAIL(error, VALUE_ERROR, "%s has shape %s, but the result has %s", out->name,
                    shape_text(out).chars, shape_text(wanted).chars);
    return check_same_place(out, wanted, error);
}
