"""Writes this folder: a tiny random checkpoint of each family, and what transformers computes.

    python tests/data/families/generate.py [FOLDER_OF_SMOLLM2_135M_INSTRUCT]

A reference holds `tokens`, and `logprobs`, whose element i is the log-probability of token i + 1.
It also holds the model's `rope_frequencies`. All are float32, and come from the weights as
stored, computed in float32.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

HERE = Path(__file__).parent
END_TOKEN = 256
COMMON = {
    "vocab_size": 257,
    "max_position_embeddings": 1024,
    "num_hidden_layers": 2,
    "bos_token_id": None,
    "eos_token_id": END_TOKEN,
}
# The original context is short enough that the scaling keeps, blends and slows some frequencies.
LLAMA3 = {
    "model_type": "llama",
    "hidden_size": 72,
    "intermediate_size": 104,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 500000.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 160,
    },
}
QWEN2 = {
    "model_type": "qwen2",
    "hidden_size": 48,
    "intermediate_size": 100,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "num_key_value_heads": 1,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0},
}
QWEN3 = {
    "model_type": "qwen3",
    "hidden_size": 40,
    "intermediate_size": 88,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1000000.0},
}
TEXT = """The ferry to the island leaves at ten past seven, and it waits for nobody. In winter \
it carries the post, two crates of milk and whichever teacher drew the short straw; in summer it \
carries 140 people, most of whom are looking for the café. The crossing takes 25 minutes with the \
tide and 40 against it, so the timetable, which is printed once a year, is right about twice a day.

The harbour master keeps a ledger of delays. Each line gives the date, the wind, and a reason: \
"fog", "sheep on the ramp", "engine (again)". After thirty years she can tell from the colour of \
the water at dawn how late the last boat will be, and she is seldom out by more than five minutes. \
Her nephew thought that a computer could do better, and wrote this:

def delay(wind_knots, passengers):
    minutes = 0.4 * max(0, wind_knots - 15)
    if passengers > 100:
        minutes += (passengers - 100) // 8
    return round(minutes)

It did well in June and badly in November. "You have left out the sheep," she said. He added a \
term for sheep, then one for fog, and by spring the program was 900 lines long and agreed with \
her nearly always. When they differed, the crew went by what she said.

Visitors ask why there is no bridge. There was a plan for one in 1974, priced at £2.3 million, \
and the islanders voted it down by 61 to 12. A bridge, they argued, is open all night, and \
anybody at all might come over it. The ferry to the island leaves at ten past seven, and it waits \
for nobody.
"""


def randomise(model: torch.nn.Module) -> None:
    """Makes every weight matter, and gives the logits a standard deviation near 2."""
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.normal_(1, 0.25)
        elif name.endswith("bias"):
            weight.normal_(0, 0.5)
        else:
            gain = 2 if "embed" in name or "lm_head" in name else 1.3
            weight.normal_(0, gain * weight.shape[1] ** -0.5)


def write_reference(path: Path, folder: Path, tokens: torch.Tensor) -> None:
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    logits = model(tokens[None]).logits[0, :-1]
    logprobs = logits.log_softmax(-1).gather(1, tokens[1:, None])[:, 0]
    tensors = {"tokens": tokens.float(), "logprobs": logprobs}
    save_file(tensors | {"rope_frequencies": model.model.rotary_emb.inv_freq}, path)
    print(f"{path}: {len(tokens)} tokens, logits' standard deviation {logits.std():.2f}")


def write_family(name: str, settings: dict[str, Any], dtype: torch.dtype, shard: str) -> None:
    folder = HERE / name
    shutil.rmtree(folder, ignore_errors=True)
    torch.manual_seed(sum(name.encode()))
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**COMMON | settings))
    randomise(model)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    shutil.copyfile(HERE.parent / "conformance/cat/tokenizer.json", folder / "tokenizer.json")
    write_reference(folder / "reference.safetensors", folder, torch.randint(END_TOKEN, (301,)))


def main() -> None:
    torch.set_grad_enabled(False)
    write_family("llama3", LLAMA3, torch.bfloat16, "1MB")
    write_family("qwen2", QWEN2, torch.float32, "150KB")
    write_family("qwen3", QWEN3, torch.float16, "1MB")
    if len(sys.argv) > 1:
        folder = Path(sys.argv[1])
        tokens = torch.tensor(AutoTokenizer.from_pretrained(folder).encode(TEXT))
        write_reference(HERE / "smollm2-135m.safetensors", folder, tokens)


if __name__ == "__main__":
    main()
