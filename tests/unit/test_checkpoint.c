#include "engine/base/file.h"
#include "engine/base/json_file.h"
#include "engine/checkpoint/checkpoint.h"
#include "engine/checkpoint/config.h"
#include "engine/checkpoint/digest.h"
#include "engine/checkpoint/safetensors.h"
#include "tests/unit/failing_memory.h"
#include "tests/unit/scratch.h"

#include <glob.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

static struct error err;

static int read_spec(struct model_spec *spec, const char *path)
{
    CLEANUP(checkpoint_close) struct checkpoint *checkpoint = NULL;
    TRY(checkpoint_open(&checkpoint, path, &err));
    *spec = *checkpoint_spec(checkpoint);
    return 0;
}

static void assert_opening_says(const char *path, const char *text)
{
    struct model_spec spec;
    ck_assert_refused(read_spec(&spec, path), err, text);
}

static void describe_stack(struct text_buffer *text, const struct stack_spec *s)
{
    text_printf(text, ", %d wide x %d, %d/%d heads of %d, MLP %d%s%s", s->width, s->layers,
                s->heads, s->kv_heads, s->head_size, s->hidden, s->qk_norm ? " norm" : "",
                s->qkv_bias ? " bias" : "");
}

static void assert_spec(const char *path, const char *expected)
{
    struct model_spec spec;
    ck_assert_ok(read_spec(&spec, path), err);
    CLEANUP(text_release) struct text_buffer text = {0};
    text_printf(&text, "%s%s %d in %d, eps %g", spec.family, spec.tied ? " tied" : "",
                spec.vocabulary, spec.context, spec.decoder.norm_epsilon);
    describe_stack(&text, &spec.decoder);
    if (spec.summarises)
        describe_stack(&text, &spec.compressor);
    for (int i = 0; i < spec.chunk_size_count; i++)
        text_printf(&text, " C%d", spec.chunk_sizes[i]);
    for (int i = 0; i < spec.end_token_count; i++)
        text_printf(&text, " end %d", spec.end_tokens[i]);
    ck_assert_str_eq(text.data, expected);
}

static const char *const MODELS[][2] = {
    {"families/llama3",
     "llama tied 257 in 1024, eps 1e-05, 72 wide x 2, 4/2 heads of 64, MLP 104 end 256"},
    {"families/qwen2",
     "qwen2 257 in 1024, eps 1e-06, 48 wide x 3, 3/1 heads of 16, MLP 100 bias end 256"},
    {"families/qwen3",
     "qwen3 257 in 1024, eps 1e-06, 40 wide x 2, 4/2 heads of 128, MLP 88 norm end 256"},
    {"conformance/cat", "cat 512 in 256, eps 1e-05, 128 wide x 2, 2/2 heads of 64, MLP 256 norm, "
                        "64 wide x 2, 1/1 heads of 64, MLP 128 norm C4 C8 C16 C32"},
    {"conformance/dense/state_dict.pt",
     "cat-dense 512 in 4096, eps 1e-05, 128 wide x 2, 2/2 heads of 64, MLP 256 norm"},
    {"torch/bare_cat.pt", "cat tied 10 in 24, eps 1e-05, 4 wide x 1, 2/1 heads of 64, MLP 6, "
                          "2 wide x 0, 0/0 heads of 0, MLP 0 C4 C8"},
};
enum { FAMILY_COUNT = 3 };

START_TEST(each_model_has_its_spec)
{
    assert_spec(test_data(MODELS[_i][0]), MODELS[_i][1]);
}
END_TEST

/* Overwrites keys of model/config.json. The patch has single quotes for double ones. */
static void patch_config(const char *patch)
{
    CLEANUP(free) char *text = strdup(patch);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    json_t *config = json_load_file("model/config.json", 0, NULL);
    ck_assert_int_eq(json_object_update_new(config, json_loads(text, 0, NULL)), 0);
    ck_assert_int_eq(json_dump_file(config, "model/config.json", 0), 0);
    json_decref(config);
}

/* PyTorch's powf() and libm's may differ in the last bit. */
static void assert_rope_is_the_reference(void)
{
    struct model_spec spec;
    ck_assert_ok(read_spec(&spec, "model"), err);
    CLEANUP(safetensors_close) struct safetensors *file = NULL;
    ck_assert_ok(safetensors_open(&file, "model/reference.safetensors", &err), err);
    float expected[MAX_HEAD_SIZE / 2];
    int count = spec.decoder.head_size / 2;
    ck_assert_ok(safetensors_read(expected, file, "rope_frequencies", 1, count, &err), err);
    for (int i = 0; i < count; i++)
        ck_assert_float_eq_tol(spec.decoder.rope_frequencies[i] / expected[i], 1, 3e-7);
}

START_TEST(rope_matches_transformers_in_both_spellings)
{
    static const char *const old_spellings[FAMILY_COUNT] = {
        ("{'rope_parameters':null, 'rope_theta':500000, 'rope_scaling':{'rope_type':'llama3', "
         "'factor':8,"
         "'low_freq_factor':1, 'high_freq_factor':4, 'original_max_position_embeddings':160}}"),
        "{'rope_parameters':null, 'rope_theta':1e6, 'rope_scaling':null}",
        "{'rope_parameters':null, 'rope_theta':1e6, 'rope_scaling':{'type':'default'}}",
    };
    scratch_copy("model", test_data(MODELS[_i][0]));
    assert_rope_is_the_reference();
    patch_config(old_spellings[_i]);
    assert_rope_is_the_reference();
}
END_TEST

static const char *const BAD_SETTINGS[][2] = {
    {"{'model_type':'mistral'}", "\"mistral\" is not supported"},
    {"{'model_type':null}", "model_type is missing"},
    {"{'model_type':'llama', 'architectures':null}", "k_proj.bias has no place"},
    {"{'architectures':['Qwen2ForSequenceClassification']}", "SequenceClassification"},
    {"{'hidden_act':'gelu'}", "hidden_act = \"gelu\""},
    {"{'attention_bias':true}", "attention_bias"},
    {"{'mlp_bias':true}", "mlp_bias"},
    {"{'quantization_config':{'quant_method':'awq'}}", "quantization_config"},
    {"{'partial_rotary_factor':0.5}", "partial_rotary_factor"},
    {"{'rope_parameters':{'partial_rotary_factor':0.5}}", "partial_rotary_factor"},
    {"{'rope_interleaved':true}", "rope_interleaved"},
    {"{'rope_parameters':{'rope_type':'yarn'}}", "yarn"},
    {"{'rope_scaling':{'type':'linear', 'factor':2}}", "linear"},
    {"{'rope_scaling':{'type':'llama3', 'factor':2}}", "low_freq_factor"},
    {"{'rope_parameters':{'rope_theta':-1}}", "rope_theta"},
    {"{'rope_parameters':{'rope_theta':0.5}}", "1 or more"},
    {"{'rope_parameters':{'full_attention':{}}}", "one object for all layers"},
    {"{'head_dim':15}", "must be even"},
    {"{'layer_types':['full_attention','sliding_attention']}", "sliding_attention"},
    {"{'layer_types':null, 'use_sliding_window':true, 'sliding_window':64, 'max_window_layers':2}",
     "use_sliding_window"},
    {"{'hidden_size':null}", "hidden_size is missing"},
    {"{'hidden_size':'48'}", "hidden_size must be"},
    {"{'hidden_size':96}", "should be 1 x 96"},
    {"{'num_hidden_layers':4}", "model.layers.3.input_layernorm.weight is missing"},
    {"{'num_hidden_layers':2}", "model.layers.2.input_layernorm.weight has no place"},
    {"{'num_hidden_layers':2000000000}", "number of layers"},
    {"{'num_attention_heads':0}", "num_attention_heads"},
    {"{'num_key_value_heads':2}", "3 heads cannot share 2"},
    {"{'head_dim':100000}", "head size"},
    {"{'vocab_size':1e30}", "vocab_size"},
    {"{'max_position_embeddings':2000000000}", "context"},
    {"{'rms_norm_eps':0}", "rms_norm_eps"},
    {"{'tie_word_embeddings':'yes'}", "tie_word_embeddings"},
};

START_TEST(a_setting_that_we_cannot_follow_is_named)
{
    scratch_copy("model", test_data("families/qwen2"));
    patch_config(BAD_SETTINGS[_i][0]);
    assert_opening_says("model", BAD_SETTINGS[_i][1]);
}
END_TEST

START_TEST(what_changes_nothing_is_accepted)
{
    scratch_copy("model", test_data("families/qwen2"));
    patch_config("{'layer_types':null, 'use_sliding_window':true, 'sliding_window':64,"
                 "'max_window_layers':3, 'hidden_act':'swish', 'hidden_size':48.0}");
    scratch_replace("model/config.json", "{",
                    "\xef\xbb\xbf{\r\n\"x\": 1000000000000000019884624838656,");
    assert_spec("model/", MODELS[1][1]);
}
END_TEST

START_TEST(a_stored_output_that_is_no_copy_unties)
{
    scratch_copy("model", test_data("families/qwen2"));
    patch_config("{'tie_word_embeddings':true}");
    assert_spec("model", MODELS[1][1]);
}
END_TEST

START_TEST(end_tokens_come_from_the_generation_config_first)
{
    struct model_spec spec;
    scratch_copy("model", test_data("families/qwen3"));
    scratch_write_text("model/generation_config.json", "{\"eos_token_id\": [3, 5]}");
    ck_assert_ok(read_spec(&spec, "model"), err);
    ck_assert(spec.end_token_count == 2 && spec.end_tokens[0] == 3 && spec.end_tokens[1] == 5);
    scratch_write_text("model/generation_config.json", "{\"eos_token_id\": 257}");
    assert_opening_says("model", "eos_token_id");
    scratch_write_text("model/generation_config.json", "{\"eos_token_id\": ");
    assert_opening_says("model", "generation_config.json: not valid JSON");
    scratch_write_text("model/generation_config.json", "[3]");
    assert_opening_says("model", "not a JSON object");
    ck_assert_int_eq(truncate("model/generation_config.json", 2 << 20), 0);
    assert_opening_says("model", "larger than the limit");
    unlink("model/generation_config.json");
    assert_spec("model/model.safetensors", MODELS[2][1]);
}
END_TEST

START_TEST(a_missing_or_cut_file_is_named)
{
    assert_opening_says("model", "model: No such file");
    assert_opening_says(".", "holds no model.safetensors");
    scratch_copy("model", test_data("families/qwen2"));
    unlink("model/config.json");
    assert_opening_says("model", "config.json: No such file");
    ck_assert_int_eq(truncate("model/model-00003-of-00003.safetensors", 5000), 0);
    assert_opening_says("model", "cut short");
    unlink("model/model-00002-of-00003.safetensors");
    assert_opening_says("model", "00002-of-00003.safetensors: No such file");
    ck_assert_int_eq(mkfifo("model/model-00002-of-00003.safetensors", 0600), 0);
    assert_opening_says("model", "not a regular file");
    unlink("model/model-00002-of-00003.safetensors");
    scratch_copy("model/model-00002-of-00003.safetensors",
                 "model/model-00001-of-00003.safetensors");
    assert_opening_says("model", "is stored twice");
    scratch_replace("model/model.safetensors.index.json", "\"model-", "\"../model-");
    assert_opening_says("model", "not a file in the model's folder");
}
END_TEST

START_TEST(a_folder_must_hold_one_state_dict)
{
    scratch_copy("model/a.PT", test_data("torch/bare_cat.pt"));
    scratch_write_text("model/config.json", "{\"learning_rate\": 0.001}");
    assert_spec("model", MODELS[5][1]);
    scratch_copy("model/b.pth", "model/a.PT");
    assert_opening_says("model", "name one file");
}
END_TEST

START_TEST(a_tied_output_is_the_embedding)
{
    CLEANUP(checkpoint_close) struct checkpoint *model = NULL;
    ck_assert_ok(checkpoint_open(&model, test_data("families/llama3"), &err), err);
    const struct tensor *output = checkpoint_tensor(model, STACK_DECODER, 0, WEIGHT_OUTPUT);
    ck_assert_str_eq(output->name, "model.embed_tokens.weight");
    ck_assert(!checkpoint_tensor(model, STACK_DECODER, 0, WEIGHT_QUERY_BIAS));
    ck_assert(!checkpoint_tensor(model, STACK_DECODER, 2, WEIGHT_QUERY));
    ck_assert(!checkpoint_tensor(model, STACK_COMPRESSOR, 0, WEIGHT_OUTPUT));
}
END_TEST

/* In every tensor, element i is i. */
static void write_model(struct model_spec *spec)
{
    static float ramp[4096];
    for (size_t i = 0; i < COUNT_OF(ramp); i++)
        ramp[i] = (float)i;
    ck_assert_ok(spec_complete_cat(spec, &err), err);
    CLEANUP(free) struct stored_weight *list = NULL;
    int count = spec_list_weights(&list, spec, &err);
    struct safetensors_entry entries[64];
    for (int i = 0; i < count; i++)
        entries[i] = (struct safetensors_entry){list[i].name, ramp, list[i].rows, list[i].columns,
                                                list[i].vector};
    ck_assert_ok(safetensors_write("model/model.safetensors", entries, count, NULL, &err), err);
    ck_assert_ok(config_write("model", spec, &err), err);
}

static const struct model_spec OWN = {
    .summarises = true,
    .decoder = {.width = 8, .layers = 2, .heads = 2, .kv_heads = 1, .head_size = 4, .hidden = 12},
    .compressor = {.width = 6},
    .vocabulary = 20,
    .context = 128,
    .end_tokens = {19},
    .end_token_count = 1,
    .chunk_sizes = {2, 16, 64},
    .chunk_size_count = 3,
    .largest_chunk = 64,
};

START_TEST(our_own_format_is_read_back)
{
    struct model_spec spec = OWN;
    write_model(&spec);
    assert_spec("model", "cat 20 in 128, eps 1e-05, 8 wide x 2, 2/1 heads of 4, MLP 12, "
                         "6 wide x 0, 0/0 heads of 0, MLP 0 C2 C16 C64 end 19");
    patch_config("{'chunk_sizes':[4,12]}");
    assert_opening_says("model", "powers of two");
    patch_config("{'format_version':2}");
    assert_opening_says("model", "format_version is 2");
    spec.summarises = false;
    spec.tied = spec.decoder.qk_norm = true;
    write_model(&spec);
    assert_spec(
        "model",
        "cat-dense tied 20 in 128, eps 1e-05, 8 wide x 2, 2/1 heads of 4, MLP 12 norm end 19");
}
END_TEST

START_TEST(fused_attention_is_three_views)
{
    struct model_spec spec = OWN;
    write_model(&spec);
    CLEANUP(checkpoint_close) struct checkpoint *model = NULL;
    ck_assert_ok(checkpoint_open(&model, "model", &err), err);
    static const int rows[] = {8, 4, 4}, starts[] = {0, 8, 12};
    for (int i = 0; i < 3; i++) {
        const struct tensor *view = checkpoint_tensor(model, STACK_DECODER, 1, WEIGHT_QUERY + i);
        float row[8];
        ck_assert_int_eq(view->rows, rows[i]);
        ck_assert_ok(tensor_read(row, view, 1, 1, &err), err);
        ck_assert_float_eq(row[0], (starts[i] + 1) * 8);
    }
}
END_TEST

static const char *hash_of_model(void)
{
    static char hash[65];
    CLEANUP(checkpoint_close) struct checkpoint *model = NULL;
    ck_assert_ok(checkpoint_open(&model, "model", &err), err);
    ck_assert_ok(checkpoint_hash(hash, model, "cache", &err), err);
    return hash;
}

static void append_hash(struct text_buffer *hashes, const char *path)
{
    char hash[65];
    CLEANUP(text_release) struct text_buffer file = scratch_read(path);
    ck_assert_ok(digest_bytes(hash, file.data, file.size, &err), err);
    text_printf(hashes, "%s", hash);
}

START_TEST(the_hash_is_remembered_until_the_file_changes)
{
    static const char abc[] = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    char hash[65];
    ck_assert_ok(digest_bytes(hash, "abc", 3, &err), err);
    ck_assert_str_eq(hash, abc);
    scratch_copy("model", test_data("families/qwen3"));
    CLEANUP(text_release) struct text_buffer expected = {0};
    append_hash(&expected, "model/model.safetensors");
    ck_assert_str_eq(hash_of_model(), expected.data);
    glob_t notes;
    ck_assert_int_eq(glob("cache/hashes/*", 0, NULL, &notes), 0);
    scratch_replace(notes.gl_pathv[0], expected.data, abc);
    globfree(&notes);
    ck_assert_str_eq(hash_of_model(), abc);
    usleep(20000); /* file times tick coarsely */
    FILE *file = fopen("model/model.safetensors", "r+b");
    ck_assert(file && !fseek(file, -2, SEEK_END) && fputs("ab", file) >= 0 && !fclose(file));
    append_hash(&expected, "model/model.safetensors");
    ck_assert_str_eq(hash_of_model(), expected.data + 64);
}
END_TEST

START_TEST(shards_are_hashed_in_order_of_name)
{
    scratch_copy("model", test_data("families/qwen2"));
    scratch_write_text("cache", "not a folder, so nothing can be remembered");
    CLEANUP(text_release) struct text_buffer hashes = {0};
    append_hash(&hashes, "model/model-00001-of-00003.safetensors");
    append_hash(&hashes, "model/model-00002-of-00003.safetensors");
    append_hash(&hashes, "model/model-00003-of-00003.safetensors");
    char expected[65];
    ck_assert_ok(digest_bytes(expected, hashes.data, hashes.size, &err), err);
    ck_assert_str_eq(hash_of_model(), expected);
}
END_TEST

START_TEST(each_allocation_may_fail)
{
    struct model_spec spec;
    int refusals = 0;
    for (long nth = 1, failed = true; failed; nth++) {
        memory_fail_at(nth, true, THIS_THREAD);
        int status = read_spec(&spec, test_data(MODELS[_i][0]));
        failed = memory_restore();
        refusals += status < 0;
        if (status < 0 && !(failed && strstr(err.message, "memory")))
            ck_abort_msg("allocation %ld: %s", nth, err.message);
    }
    ck_assert_int_gt(refusals, 10);
}
END_TEST

Suite *test_suite(void)
{
    TCase *tests;
    Suite *suite = scratch_suite("checkpoint", &tests);
    tcase_add_loop_test(tests, each_model_has_its_spec, 0, COUNT_OF(MODELS));
    tcase_add_loop_test(tests, rope_matches_transformers_in_both_spellings, 0, FAMILY_COUNT);
    tcase_add_loop_test(tests, a_setting_that_we_cannot_follow_is_named, 0, COUNT_OF(BAD_SETTINGS));
    tcase_add_test(tests, what_changes_nothing_is_accepted);
    tcase_add_test(tests, a_stored_output_that_is_no_copy_unties);
    tcase_add_test(tests, end_tokens_come_from_the_generation_config_first);
    tcase_add_test(tests, a_missing_or_cut_file_is_named);
    tcase_add_test(tests, a_folder_must_hold_one_state_dict);
    tcase_add_test(tests, a_tied_output_is_the_embedding);
    tcase_add_test(tests, our_own_format_is_read_back);
    tcase_add_test(tests, fused_attention_is_three_views);
    tcase_add_test(tests, the_hash_is_remembered_until_the_file_changes);
    tcase_add_test(tests, shards_are_hashed_in_order_of_name);
    tcase_add_loop_test(tests, each_allocation_may_fail, 0, COUNT_OF(MODELS));
    return suite;
}
