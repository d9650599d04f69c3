/* The two file formats, apart from what a model needs of them. */
#include "engine/base/random.h"
#include "engine/checkpoint/pickle.h"
#include "engine/checkpoint/safetensors.h"
#include "engine/checkpoint/tensor_set.h"
#include "tests/unit/scratch.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

static struct error err;

static void write_raw(const char *header, const void *data, size_t size)
{
    CLEANUP(text_release) struct text_buffer file = {0};
    text_append(&file, &(uint64_t){strlen(header)}, 8);
    text_append(&file, header, strlen(header));
    text_append(&file, data, size);
    scratch_write("file", file.data, file.size);
}

static int read_raw(float *out, const char *type, const void *data, int count, int element_size)
{
    char header[128];
    snprintf(header, sizeof header,
             "{\"t\":{\"dtype\":\"%s\",\"shape\":[%d],\"data_offsets\":[0,%d]}}", type, count,
             count * element_size);
    write_raw(header, data, (size_t)count * element_size);
    CLEANUP(safetensors_close) struct safetensors *file = NULL;
    TRY(safetensors_open(&file, "file", &err));
    return safetensors_read(out, file, "t", 1, count, &err);
}

static const struct {
    const char *name;
    int mantissa_bits, bias;
} NARROW[] = {{"F16", 10, 15}, {"BF16", 7, 127}};

/* Each finite value stands twice, so that the tensor spans blocks and ends in mid-vector. */
START_TEST(every_finite_narrow_value_widens_exactly)
{
    static uint16_t narrow[1 << 17];
    static float expected[1 << 17], wide[1 << 17];
    int bits = NARROW[_i].mantissa_bits, bias = NARROW[_i].bias, count = 0;
    for (int i = 0; i < (1 << 17) - 1021; i++) {
        int exponent = (i & 0x7fff) >> bits, mantissa = i & ((1 << bits) - 1);
        if (exponent > 2 * bias)
            continue;
        double size = ldexp(mantissa + (exponent ? 1 << bits : 0), MAX(exponent, 1) - bias - bits);
        expected[count] = (float)(i & 0x8000 ? -size : size);
        narrow[count++] = (uint16_t)i;
    }
    count |= 3;
    ck_assert_ok(read_raw(wide, NARROW[_i].name, narrow, count, 2), err);
    ck_assert(!memcmp((void *)wide, (void *)expected, count * sizeof *wide));
}
END_TEST

START_TEST(a_value_that_is_not_finite_is_found_in_any_place)
{
    enum { COUNT = 19 };
    float out[COUNT];
    for (int place = 0; place < COUNT; place++) {
        float single[COUNT] = {0};
        uint16_t half[COUNT] = {0}, brain[COUNT] = {0};
        single[place] = place % 2 ? NAN : -INFINITY;
        half[place] = place % 2 ? 0x7e00 : 0xfc00;
        brain[place] = place % 2 ? 0x7fc0 : 0xff80;
        ck_assert_refused(read_raw(out, "F32", single, COUNT, 4), err, "not finite");
        ck_assert_refused(read_raw(out, "F16", half, COUNT, 2), err, "not finite");
        ck_assert_refused(read_raw(out, "BF16", brain, COUNT, 2), err, "tensor t");
    }
}
END_TEST

START_TEST(integers_are_read_as_floats)
{
    float out[2];
    ck_assert_ok(read_raw(out, "I32", (int32_t[]){-1, 49151}, 2, 4), err);
    ck_assert(out[0] == -1 && out[1] == 49151);
}
END_TEST

static const float VALUES[] = {1, 2, 3, 4, 5, 6};
static const struct safetensors_entry ENTRIES[] = {{"matrix", VALUES, 2, 3, false},
                                                   {"vector", VALUES + 4, 1, 2, true}};

START_TEST(what_is_written_is_read_back)
{
    const char *metadata[] = {"step", "12", "note", "\"é\"\n", NULL};
    ck_assert_ok(safetensors_write("new/file", ENTRIES, 2, metadata, &err), err);
    CLEANUP(safetensors_close) struct safetensors *file = NULL;
    ck_assert_ok(safetensors_open(&file, "new/file", &err), err);
    ck_assert_str_eq(safetensors_metadata(file, "note"), "\"é\"\n");
    ck_assert(!safetensors_metadata(file, "other") && !safetensors_tensor(file, "other"));
    float out[6];
    ck_assert_ok(tensor_read(out, safetensors_tensor(file, "matrix"), 1, 1, &err), err);
    ck_assert(out[0] == 4 && out[2] == 6);
    ck_assert_ok(safetensors_read(out, file, "vector", 1, 2, &err), err);
    ck_assert(out[0] == 5 && out[1] == 6);
    ck_assert_refused(safetensors_read(out, file, "matrix", 3, 2, &err), err, "is 2 x 3");
    ck_assert_refused(tensor_read(out, safetensors_tensor(file, "matrix"), 1, 2, &err), err,
                      "rows");
    ck_assert_int_eq(truncate("new/file", 16), 0);
    ck_assert_refused(safetensors_read(out, file, "vector", 1, 2, &err), err, "cut short");
}
END_TEST

START_TEST(a_failed_write_leaves_the_old_file)
{
    static float large[1 << 20];
    scratch_write_text("file", "old");
    struct safetensors_entry entry = {"large", large, 1, COUNT_OF(large), true};
    signal(SIGXFSZ, SIG_IGN);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, RLIM_INFINITY}), 0);
    ck_assert_refused(safetensors_write("file", &entry, 1, NULL, &err), err, "too large");
    large[7] = NAN;
    ck_assert_refused(safetensors_write("file", &entry, 1, NULL, &err), err, "not finite");
    CLEANUP(text_release) struct text_buffer left = scratch_read("file");
    ck_assert_str_eq(left.data, "old");
}
END_TEST

#define ENTRY(name, type, shape, range) \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":" range "}"

static const char *const BAD_HEADERS[][2] = {
    {"{\"t\":", "not valid JSON"},
    {"{\"t\":7}", "no dtype"},
    {"{" ENTRY("t", "F8_E4M3", "[8]", "[0,8]") "}", "F8_E4M3"},
    {"{" ENTRY("t", "F32", "[-2]", "[0,8]") "}", "shape"},
    {"{" ENTRY("t", "F32", "[2000000000,2000000000,2000000000]", "[0,8]") "}", "shape"},
    {"{" ENTRY("t", "F32", "[2000000000,2000000000]", "[0,8]") "}", "but it has 8"},
    {"{" ENTRY("t", "F32", "[2]", "[8,0]") "}", "data_offsets"},
    {"{" ENTRY("t", "F32", "[2]", "[0,1e30]") "}", "data_offsets"},
    {"{" ENTRY("t", "F32", "[3]", "[0,12]") "}", "cut short"},
    {"{" ENTRY("t", "F32", "[1]", "[0,4]") "}", "4 stray bytes"},
    {"{" ENTRY("t", "F32", "[1]", "[0,4]") "," ENTRY("u", "F32", "[1]", "[0,4]") "}", "overlaps"},
};

START_TEST(a_bad_header_is_refused)
{
    write_raw(BAD_HEADERS[_i][0], VALUES, 8);
    struct safetensors *file;
    ck_assert_refused(safetensors_open(&file, "file", &err), err, BAD_HEADERS[_i][1]);
}
END_TEST

static const char *const OTHER_FILES[][2] = {
    {"", "cut short"},
    {"GGUF and so on", "GGUF"},
    {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
    {"<!DOCTYPE html>", "neither"},
    {"\x80\x02\x8a\x0al\xfc\x9c\x46\xf9", "before 1.6"},
    {"\xff\xff\xff\xff\xff\xff\xff\xff{}", "the limit is"},
};

START_TEST(another_kind_of_file_is_named)
{
    scratch_write_text("file", OTHER_FILES[_i][0]);
    struct safetensors *file;
    ck_assert_refused(safetensors_open(&file, "file", &err), err, OTHER_FILES[_i][1]);
}
END_TEST

static const char *const VIEW_FILES[] = {"torch/views.pt", "torch/parameters.pt", "torch/zip64.pt"};

START_TEST(views_follow_their_offsets_and_strides)
{
    static const struct {
        const char *name;
        int rows, columns, first, down, across;
    } views[] = {
        {"whole", 6, 8, 0, 8, 1},    {"block", 3, 5, 10, 8, 1}, {"transposed", 8, 6, 0, 1, 8},
        {"stepped", 3, 3, 1, 16, 3}, {"column", 1, 6, 5, 0, 8}, {"half", 7, 6, 1, 1, 8},
        {"bfloat", 4, 8, 16, 8, 1},
    };
    struct tensor_set set = {0};
    ck_assert_ok(tensor_set_load(&set, test_data(VIEW_FILES[_i]), &err), err);
    ck_assert_int_eq(set.count, COUNT_OF(views));
    for (__auto_type view = &views[0]; view < views + COUNT_OF(views); view++) {
        const struct tensor *tensor;
        ck_assert_ok(tensor_set_require(&tensor, &set, view->name, view->rows, view->columns, &err),
                     err);
        int skipped = view->rows > 1, rows = view->rows - skipped;
        float out[48];
        ck_assert_ok(tensor_read(out, tensor, skipped, rows, &err), err);
        for (int i = 0; i < rows * view->columns; i++) {
            int row = skipped + i / view->columns, column = i % view->columns;
            ck_assert_float_eq(out[i], view->first + row * view->down + column * view->across);
        }
    }
    tensor_set_release(&set);
}
END_TEST

static const char *const BAD_TORCH_FILES[][2] = {
    {"torch/foreign.pt", "fractions.Fraction"},     {"torch/double.pt", "torch.DoubleStorage"},
    {"torch/nested.pt", "key model: not a tensor"}, {"torch/expanded.pt", "do not fit its storage"},
    {"torch/compressed.pt", "is compressed"},
};

START_TEST(only_a_plain_state_dict_is_read)
{
    struct safetensors *file;
    ck_assert_refused(safetensors_open(&file, test_data(BAD_TORCH_FILES[_i][0]), &err), err,
                      BAD_TORCH_FILES[_i][1]);
}
END_TEST

static const char *const BAD_PICKLES[][2] = {
    {"cos\ngetcwd\n)R.", "os.getcwd"},
    {"\x8c\x08"
     "builtins\x8c\x03"
     "abs\x93.",
     "builtins.abs"},
    {"(ios\ngetcwd\n.", "opcode 0x69"},
    {"X\xff\xff\xff\xff.", "cut short"},
    {"Nr\xff\xff\xff\x7f.", "damaged"},
    {"h\x01.", "damaged"},
    {"NNt.", "damaged"},
    {"NNNs.", "damaged"},
    {"N)R.", "damaged"},
    {".", "damaged"},
};

START_TEST(a_bad_pickle_is_refused)
{
    CLEANUP(pickle_release) struct pickle pickle = {0};
    const char *bytes = BAD_PICKLES[_i][0];
    ck_assert_refused(pickle_parse(&pickle, bytes, strlen(bytes), &err), err, BAD_PICKLES[_i][1]);
}
END_TEST

/* Whatever is listed must lie within the file: reading it may only find a value not finite. */
static bool loads(const void *bytes, size_t size)
{
    scratch_write("file", bytes, size);
    struct tensor_set set = {0};
    bool loaded = tensor_set_load(&set, "file", &err) == 0;
    for (const struct tensor *t = set.tensors; loaded && t < set.tensors + set.count; t++) {
        ck_assert_uint_le((size_t)t->rows * t->columns, size);
        CLEANUP(free) float *out = calloc((size_t)t->rows * t->columns + 1, sizeof *out);
        ck_assert_msg(tensor_read(out, t, 0, t->rows, &err) == 0 || strstr(err.message, "finite"),
                      "%s", err.message);
    }
    ck_assert(loaded || !strncmp(err.message, "file: ", 6));
    tensor_set_release(&set);
    return loaded;
}

START_TEST(damage_is_survived)
{
    ck_assert_ok(safetensors_write("seed", ENTRIES, 2, NULL, &err), err);
    CLEANUP(text_release)
    struct text_buffer file = scratch_read(_i < 3 ? test_data(VIEW_FILES[_i]) : "seed");
    for (size_t size = 0; size < file.size; size += 7)
        ck_assert(!loads(file.data, size));
    struct random random = {_i};
    int loaded = 0, rounds = 3000;
    for (int round = 0; round < rounds; round++) {
        char *byte = file.data + random_below(&random, (int)file.size), kept = *byte;
        *byte = (char)(round % 2 ? random_below(&random, 256) : kept ^ 1 << round / 2 % 8);
        loaded += loads(file.data, file.size);
        *byte = kept;
    }
    ck_assert(loaded > 0 && loaded < rounds);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = scratch_suite("tensor_files", &tests);
    tcase_add_loop_test(tests, every_finite_narrow_value_widens_exactly, 0, COUNT_OF(NARROW));
    tcase_add_test(tests, a_value_that_is_not_finite_is_found_in_any_place);
    tcase_add_test(tests, integers_are_read_as_floats);
    tcase_add_test(tests, what_is_written_is_read_back);
    tcase_add_test(tests, a_failed_write_leaves_the_old_file);
    tcase_add_loop_test(tests, a_bad_header_is_refused, 0, COUNT_OF(BAD_HEADERS));
    tcase_add_loop_test(tests, another_kind_of_file_is_named, 0, COUNT_OF(OTHER_FILES));
    tcase_add_loop_test(tests, views_follow_their_offsets_and_strides, 0, COUNT_OF(VIEW_FILES));
    tcase_add_loop_test(tests, only_a_plain_state_dict_is_read, 0, COUNT_OF(BAD_TORCH_FILES));
    tcase_add_loop_test(tests, a_bad_pickle_is_refused, 0, COUNT_OF(BAD_PICKLES));
    tcase_add_loop_test(tests, damage_is_survived, 0, COUNT_OF(VIEW_FILES) + 1);
    return suite;
}
