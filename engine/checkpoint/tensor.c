/* Every weight passes through here at start-up. A block is read into the tail of its own place in
 * the output and widened from the front while it is still in the cache; the writes never overtake
 * the reads. */
#include "engine/checkpoint/tensor.h"

#include "engine/base/macros.h"

#include <stdbool.h>
#include <string.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are little-endian");

enum { BLOCK_ELEMENTS = 1 << 16, GATHER_ELEMENTS = 1 << 11, STEP = 8 };

typedef uint16_t u16x8 __attribute__((vector_size(16)));
typedef uint32_t u32x4 __attribute__((vector_size(16)));
typedef int32_t i32x4 __attribute__((vector_size(16)));
typedef float f32x4 __attribute__((vector_size(16)));

int read_at(void *out, int fd, int64_t offset, size_t size, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got =
            TEMP_FAILURE_RETRY(pread(fd, (char *)out + done, size - done, offset + (off_t)done));
        if (got < 0)
            return error_errno(err, "cannot read");
        if (got == 0)
            return error_set(err, -EINVAL, "the file is cut short");
        done += (size_t)got;
    }
    return 0;
}

/* `bits` holds finite halves in its lanes' upper 16 bits. No step makes a subnormal float, which
 * would be slow. */
static inline u32x4 floats_of_halves(u32x4 bits)
{
    u32x4 magnitude = ((bits & 0x7fff0000) >> 3) + ((127 - 15) << 23);
    u32x4 is_subnormal = (u32x4)((bits & 0x7c000000) == 0);
    u32x4 subnormal = (u32x4)((f32x4)(magnitude + (1 << 23)) - 0x1p-14F);
    return (bits & 0x80000000) | (subnormal & is_subnormal) | (magnitude & ~is_subnormal);
}

/* Converts STEP elements. The result is not zero if one of them is not finite. */
static inline __attribute__((always_inline)) u32x4 convert_step(float *out, const char *in,
                                                                enum tensor_type type)
{
    u32x4 low, high, faults = {0};
    if (tensor_element_size(type) == 2) {
        const uint16_t exponent = type == TENSOR_F16 ? 0x7c00 : 0x7f80;
        u16x8 narrow, zero = {0};
        memcpy(&narrow, in, sizeof narrow);
        faults = (u32x4)((narrow & exponent) == exponent);
        low = (u32x4)__builtin_shufflevector(zero, narrow, 0, 8, 1, 9, 2, 10, 3, 11);
        high = (u32x4)__builtin_shufflevector(zero, narrow, 4, 12, 5, 13, 6, 14, 7, 15);
    } else {
        memcpy(&low, in, sizeof low);
        memcpy(&high, in + sizeof low, sizeof high);
    }
    if (type == TENSOR_F32) {
        faults = (u32x4)(((low & 0x7f800000) == 0x7f800000) | ((high & 0x7f800000) == 0x7f800000));
    } else if (type == TENSOR_F16) {
        low = floats_of_halves(low);
        high = floats_of_halves(high);
    } else if (type == TENSOR_I32) {
        low = (u32x4) __builtin_convertvector((i32x4)low, f32x4);
        high = (u32x4) __builtin_convertvector((i32x4)high, f32x4);
    }
    memcpy(out, &low, sizeof low);
    memcpy(out + STEP / 2, &high, sizeof high);
    return faults;
}

static inline __attribute__((always_inline)) bool convert_as(float *out, const char *in,
                                                             size_t count, enum tensor_type type)
{
    size_t size = tensor_element_size(type), whole = count - count % STEP;
    u32x4 faults = {0};
    for (size_t i = 0; i < whole; i += STEP)
        faults |= convert_step(out + i, in + i * size, type);
    float rest[STEP] = {0};
    memcpy(rest, in + whole * size, (count - whole) * size);
    faults |= convert_step(rest, (const char *)rest, type);
    memcpy(out + whole, rest, (count - whole) * sizeof *out);
    return !(faults[0] | faults[1] | faults[2] | faults[3]);
}

/* Returns whether every element is finite. Each case gets a loop of its own. */
static bool convert(float *out, const char *in, size_t count, enum tensor_type type)
{
    switch (type) {
    case TENSOR_F16:
        return convert_as(out, in, count, TENSOR_F16);
    case TENSOR_BF16:
        return convert_as(out, in, count, TENSOR_BF16);
    case TENSOR_I32:
        return convert_as(out, in, count, TENSOR_I32);
    default:
        return convert_as(out, in, count, TENSOR_F32);
    }
}

static int convert_finite(float *out, const char *in, size_t count, enum tensor_type type,
                          struct error *err)
{
    if (!convert(out, in, count, type))
        return error_set(err, -EINVAL, "holds a value that is not finite");
    return 0;
}

static int read_run(float *out, const struct tensor *tensor, int64_t first, int64_t count,
                    struct error *err)
{
    int64_t size = tensor_element_size(tensor->type);
    for (int64_t done = 0; done < count; done += BLOCK_ELEMENTS) {
        int64_t block = MIN(count - done, BLOCK_ELEMENTS);
        char *tail = (char *)(out + done + block) - block * size;
        TRY(read_at(tail, tensor->fd, tensor->offset + (first + done) * size, block * size, err));
        TRY(convert_finite(out + done, tail, block, tensor->type, err));
    }
    return 0;
}

/* One row or column of a view: `count` elements `stride` apart go `out_stride` apart. */
static int read_line(float *out, int64_t out_stride, const struct tensor *tensor, int64_t first,
                     int64_t stride, int64_t count, struct error *err)
{
    int64_t size = tensor_element_size(tensor->type), most = DIV_UP(GATHER_ELEMENTS, stride);
    char span[GATHER_ELEMENTS * sizeof(float)];
    float values[GATHER_ELEMENTS];
    for (int64_t done = 0; done < count; done += most) {
        int64_t block = MIN(count - done, most);
        TRY(read_at(span, tensor->fd, tensor->offset + (first + done * stride) * size,
                    ((block - 1) * stride + 1) * size, err));
        for (int64_t i = 1; i < block && stride > 1; i++)
            memcpy(span + i * size, span + i * stride * size, size);
        TRY(convert_finite(values, span, block, tensor->type, err));
        for (int64_t i = 0; i < block; i++)
            out[(done + i) * out_stride] = values[i];
    }
    return 0;
}

static int read_rows(float *out, const struct tensor *tensor, int first_row, int rows,
                     struct error *err)
{
    if (first_row < 0 || rows < 0 || rows > tensor->rows - first_row)
        return error_set(err, -ERANGE, "has no %d rows from row %d", rows, first_row);
    int64_t columns = tensor->columns, down = tensor->row_stride, across = tensor->column_stride;
    int64_t first = first_row * down;
    if (across == 1 && down == columns)
        return read_run(out, tensor, first, rows * columns, err);
    if (down < across) {
        for (int64_t column = 0; column < columns; column++)
            TRY(read_line(out + column, columns, tensor, first + column * across, down, rows, err));
    } else {
        for (int64_t row = 0; row < rows; row++)
            TRY(read_line(out + row * columns, 1, tensor, first + row * down, across, columns,
                          err));
    }
    return 0;
}

int tensor_read(float *out, const struct tensor *tensor, int first_row, int rows, struct error *err)
{
    int status = read_rows(out, tensor, first_row, rows, err);
    return status < 0 ? error_wrap(err, status, "tensor %s", tensor->name) : 0;
}
