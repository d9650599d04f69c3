"""Trains the tiny tokenizers here, and records what `tokenizers` and `transformers` make of them.

Run it with both installed. It writes every JSON file in this folder; the .jinja files are sources.
"""

import json
import random
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre
from tokenizers.trainers import BpeTrainer
from transformers import PreTrainedTokenizerFast

HERE = Path(__file__).parent
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEXTS = [
    "",
    "The cat's on the mat, and they'LL say it's 1234567 or 3.14 o'clock.",
    "def main():\r\n\tif x  ==  10:\n\n        return [a, b]   \n",
    "a\0b\x04c\x7f \0\0",
    "café cafe\u0301 naïve Ångström \u212b ſ 'ſ 日本語のテキスト 😀👍🏽 Привет ١٢٣ ½",
    "a\u180e\u180e b\u00a0\u00a0c\u2028\u0085 d\x1c\x1c e\u3000",
    "\u1100\u1161\u11a8 가\u11a7 q\u0307\u0323 a\u0345\u1df6\u0334 \u0958 \U00011935\U00011930",
    "a\U00031350b \U00031350's 1\U00011f50 \U00011de0\U00011de0",
    "aaaaaaaaaaaaaaaaaaaaaaa           bbb unmergeable",
    "<|im_start|>user\nhi <|im_end|><|im_end<|eot_id|> <think>x</think>",
    "one  [L]  two  [R]  three [R] [L] cat cats _cat écat <s> <s><s>> e\u0301e\u0301 éé",
]
CHATS = [
    [("user", "Hello there,  12 cats")],
    [("system", " Be\nbrief. "), ("user", "\ne\u0301\0\u2028"), ("assistant", ""), ("user", " ")],
    [("user", "a"), ("assistant", "<think>\nhm\n</think>\n\nso"), ("user", "b")],
    [("user", "a"), ("assistant", "<think>hm</think>so"), ("tool", '{"é":\n1}\x01'), ("tool", "")],
    [("user", "a"), ("assistant", "<think>hm</think>so"), ("user", "<result>1</result>")],
]
DIGITS_TEMPLATE = (
    "{% for m in messages %}{% if loop.first and m['role'] != 'system' %}{{ 'no rules.\n' }}"
    "{% endif %}{{'<|' + m['role'] + '|>' + m['content'] + '<|im_end|>'}}{% endfor %}<|assistant|>"
)
SNIPPETS = [
    "a\n  {% if true %}\n  b\n  {% endif %}\n c {% if 1 %} d{% endif %} \n{{ 1 }}\ne\n\n",
    "  {# c #}\na \n {#- c -#} \n b\n  {%+ if 1 +%}\nc{% endif -%}\n\u00a0d {{- 1 -}} e {{+ 2 }}",
    "a\r\n{% if 1 %}\r\n  {% if 1 %}b\rc{{ 'x\r\ny' }}{% endif %}{% endif %}{ } {#-#} {##}\r\n",
    r"""{{ 'a\n\t\\\'\x41\u00e9\U0001F600\101\q' "b\"" '}}%}' }}""" + "{{ 'a\\\nb' }}",
    "{{ 1 + 2 * 3 - 4 }} {{ -7 // 2 }} {{ -7 % 3 }} {{ 7 % -3 }} {{ 1 ~ 2 * 3 }} {{ true + 1 }}",
    "{{ 1 < 2 }}{{ 2 <= 2 }}{{ 1 > 2 }}{{ 1 >= 2 }}{{ 'a' < 'ab' }}{{ 1 == true }}{{ 1 != '1' }}",
    "{{ 0 or 'b' }}{{ 'a' and '' }}{{ none }}{{ nothing }}{{ not 1 == 2 }}{{ [] or {} or 3 }}",
    "{{ 'a' if 0 else 'b' if 0 else 'c' }}{{ 'x' if false }}{{ '-' * 3 }}{{ False }}{{ None }}",
    "{{ 'b' in 'abc' }}{{ 2 not in [1, 2,] }}{{ 'k' in {'k': 1} }}{{ 1 in x }}{{ 1 in (1,) }}",
    "{{ [1, [2]] == [1, [2]] }}{{ {'a': 1, 'b': 2} == {'b': 2, 'a': 1} }}{{ ()|length }}",
    "{% set s = 'añb😀c' %}{{ s[1] }}{{ s[-2] }}{{ s[9] }}{{ s[1:-1] }}{{ s[::-2] }}{{ s|length }}",
    "{% set l = [1, 2] + [3] %}{{ l[-9:9]|join }} {{ l[2:0:-1]|join(',') }} {{ l[2:1]|count }}",
    "{{ [[1, 2]].0.1 }}{{ {'a': {'b': 3}}.a['b'] }}{{ none.a }}{{ 'ab'|first }}{{ [4, 5]|last }}",
    "[{{ ' \x1c a\u2003'|trim }}|{{ 'xaxy'.strip('yx') }}|{{ ' a '.lstrip() }}|"
    "{{ ' a '.rstrip() }}]",
    "{{ ' a  b c '.split()|tojson }}{{ ' a b c '.split(none, 1)|tojson }}"
    "{{ ''.split(',')|tojson }}",
    "{{ 'a,b,c'.split(',', maxsplit=1)|tojson }}{{ 'aaa'.replace('a', 'bb', 2) }}"
    "{{ 1|replace('1', '') }}",
    "{{ 'ab'.startswith(('x', 'a')) }}{{ 'ab'.endswith('abc') }}{{ 'ab'.endswith('b') }}",
    "{{ x|default('d') }}{{ ''|default('e', true) }}{{ 0|default(1) }}{{ 5|string + x|default }}",
    "{% set d = {'a': 1, 'b': none} %}{{ d.get('a') }}{{ d.get('z') }}{{ d.get('z', 2) }}"
    "{% for k, v in d.items() %}{{ k }}{{ v }}{% endfor %}{{ d.keys()|join }}{{ d.values()|join }}"
    "{{ d|list|tojson }}{{ d|items|list|tojson }}",
    "{% set v = {'a': [1, true, none, {}], 2: 'é\\n\\x00\\x7f\"', 'c': []} %}"
    "{{ v|tojson }}{{ v|tojson(indent=2) }}{{ v|tojson(indent=0, ensure_ascii=false) }}",
    "{% for v in [x, none, true, 0, '', [], {}] %}{{ v is defined }}{{ v is undefined }}"
    "{{ v is none }}{{ v is boolean }}{{ v is integer }}{{ v is number }}{{ v is string }}"
    "{{ v is mapping }}{{ v is iterable }}{{ v is sequence }}{{ v is true }}{{ v is not false }}"
    "{% endfor %}{{ -3 is odd }}{{ 3 is even }}",
    "{% for i in range(9, 0, -2) if i != 5 %}{{ loop.index }}{{ loop.revindex }}"
    "{{ loop.revindex0 }}{{ loop.length }}{{ loop.previtem }}{{ loop.nextitem }}"
    "{{ loop.last }},{% endfor %}",
    "{% set a = 1 %}{% for i in range(2) %}{{ a }}{% set a = a + 1 %}{{ a }}"
    "{% for c in 'xy' %}{{ loop.index0 }}{% endfor %}{{ loop.index0 }}{% endfor %}{{ a }}{{ i }}",
    "{% for i in range(1, 9) %}{% if i == 2 %}{% continue %}{% elif i > 3 %}{% break %}{% endif %}"
    "{{ i }}{% else %}no{% endfor %}{% for i in x %}{% else %}empty{% endfor %}"
    "{% for i in [1] %}{% break %}{% else %}broke{% endfor %}",
    "{% set a = 1 %}{% generation %}{% set a = 2 %}{{ a }}{% endgeneration %}{{ a }}",
]


def byte_level(**options: bool) -> Any:
    return pre.ByteLevel(**{"add_prefix_space": False, **options})


def split_words(digits: str) -> Any:
    words = pre.Split(Regex(WORDS.replace("DIGITS", digits)), "isolated")
    return pre.Sequence([words, byte_level(use_regex=False)])


def train(splitter: Any, *, every_byte: bool = True) -> Any:
    """Merges are learnt with no splitting, so that a wrong split gives other ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = byte_level(use_regex=False)
    alphabet = pre.ByteLevel.alphabet() if every_byte else []
    trainer = BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text.replace("\x04", "") for text in TEXTS], trainer)
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.ByteLevel()
    config = json.loads(tokenizer.to_str())
    vocab = config["model"]["vocab"]
    vocab.setdefault("Ġunmergeable", len(vocab))  # only ignore_merges reaches it
    return Tokenizer.from_str(json.dumps(config))


def llama3() -> dict[str, Any]:
    tokenizer = train(split_words(r"\p{N}{1,3}"))
    tokenizer.model.ignore_merges = True
    start = "<|begin_of_text|>"
    tokenizer.add_special_tokens([start, "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"])
    frame = processors.TemplateProcessing(
        f"{start} $A", special_tokens=[(start, tokenizer.token_to_id(start))]
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), frame])
    return dict(json.loads(tokenizer.to_str()))


def qwen() -> dict[str, Any]:
    tokenizer = train(split_words(r"\p{N}"))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ["<think>", "</think>"]])
    return dict(json.loads(tokenizer.to_str()))


def digits() -> dict[str, Any]:
    """As SmolLM2's: some bytes have no token, and merges are strings."""
    tokenizer = train(pre.Sequence([pre.Digits(True), byte_level()]), every_byte=False)
    tokenizer.add_special_tokens(["<|user|>", "<|assistant|>", "<|im_end|>"])
    config = dict(json.loads(tokenizer.to_str()))
    config["model"]["merges"] = [" ".join(pair) for pair in config["model"]["merges"]]
    return config


def flags() -> dict[str, Any]:
    cuts = [pre.Split(".", "isolated"), pre.Split(Regex("(?=b)"), "isolated", invert=True)]
    tokenizer = train(pre.Sequence([*cuts, pre.Digits(False), byte_level(add_prefix_space=True)]))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC()])
    tokenizer.add_special_tokens([AddedToken("[L]", lstrip=True), AddedToken("[R]", rstrip=True)])
    tokenizer.add_tokens([AddedToken("cat", single_word=True), "<s>", "<s><s>", "e\u0301e\u0301"])
    return dict(json.loads(tokenizer.to_str()))


def record_texts(tokenizer: Any) -> list[dict[str, Any]]:
    rng = random.Random(1)
    pieces = [text[at : at + size] for text in TEXTS for at in range(len(text)) for size in (1, 6)]
    cases = []
    for text in TEXTS + ["".join(rng.choices(pieces, k=10)) for _ in range(20)]:
        tokenizer.encode_special_tokens = False
        ids = tokenizer.encode(text).ids
        tokenizer.encode_special_tokens = True
        plain = tokenizer.encode(text, add_special_tokens=False).ids
        cases.append({"text": text, "ids": ids, "plain": plain})
    return cases


def record_decodings(tokenizer: Any) -> list[dict[str, Any]]:
    rng = random.Random(2)
    size = tokenizer.get_vocab_size()
    runs = [[rng.randrange(size) for _ in range(12)] for _ in range(20)]
    runs.append(list(range(size - 6, size)))
    return [{"ids": ids, "text": tokenizer.decode(ids, skip_special_tokens=False)} for ids in runs]


def record_chats(tokenizer: Any) -> list[dict[str, Any]]:
    cases = []
    for chat in CHATS:
        messages = [{"role": role, "content": content} for role, content in chat]
        text, ids = (
            tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=tokenize, return_dict=False
            )
            for tokenize in (False, True)
        )
        cases.append({"messages": chat, "text": text, "ids": ids})
    return cases


def write(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, ensure_ascii=False, separators=(",", ":")) + "\n")


def main() -> None:
    configs: dict[str, dict[str, Any]] = {
        "llama3": {"bos_token": "<|begin_of_text|>", "model_max_length": 10**30},
        "qwen": {"bos_token": None, "eos_token": {"__type": "AddedToken", "content": "<|im_end|>"}},
        "digits": {"chat_template": [{"name": "default", "template": DIGITS_TEMPLATE}]},
    }
    for make in (llama3, qwen, digits, flags):
        folder = HERE / make.__name__
        write(folder / "tokenizer.json", make())
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        expected = {"texts": record_texts(tokenizer), "decodings": record_decodings(tokenizer)}
        if folder.name in configs:
            write(folder / "tokenizer_config.json", configs[folder.name])
            chat = PreTrainedTokenizerFast.from_pretrained(folder)
            expected["chats"] = record_chats(chat)
        write(folder / "expected.json", expected)
    messages = [{"role": "user", "content": ""}]
    rendered = {
        source: chat.apply_chat_template(messages, chat_template=source, tokenize=False)
        for source in SNIPPETS
    }
    write(HERE / "snippets.json", rendered)


if __name__ == "__main__":
    main()
