"""Texts, tokenizers and conversations for check-tokenizers.py and make-tokenizer-fixtures.py."""

import json
import random
import unicodedata
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Chat = list[dict[str, str]]

ROOT = Path(__file__).resolve().parent.parent
TESTDATA = ROOT / "tokenizer" / "testdata"

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN = LLAMA3.replace("{1,3}", "")
# These have no scanner, and so go through the general matcher.
BY_CASE = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'ll)?"
    r"|\p{Lu}+|\d{2,}| ?[\p{P}\p{S}]+[\r\n/]*|\s+$|\s+(?=\P{L})|\s"
)
POSSESSIVE = r"'(?i:[sdmtk]|ll)|[^\r\n\p{L}\p{N}]?+\p{L}++e|\p{L}.+?[ .]|(?:a|an){1,2}d|[\x{4E00}-\u9FFF!-/-]{2}|\S\t?"
CHAT_TOKENS = ["<|im_start|>", "<|im_end|>", "<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>"]
CHAT_TOKENS += ["<|eot_id|>", "<|endoftext|>"]

SENTENCES = [
    "The coral's polyps don't sleep; they'll feed, and we've seen it. I'M SURE, YOU'D SAY, it'ſ so.",
    "for (i = 0; i < 1024; i++) {\n\tsum += x[i] * 3.14159;  // and on\r\n}\n\n\n    return  sum ;\n",
    "Die Koralle wächst größer. L'été, où ça? Ta\u0302y Vie\u0323\u0302t, A\u030a \u212b \u0958 q\u0307\u0323.",
    "Кораллы растут медленно. Τα κοράλλια. المرجان ١٢٣ ينمو. מים עמוקים. मूंगा धीरे बढ़ता है। ปะการังโตช้า",
    "珊瑚は海で育つ。\n珊瑚长得很慢，２０年。산호는 \u1112\u1161\u11ab 자란다. Ⅷ ½ ²³",
    "🪸👩\u200d👩\u200d👧 🇩🇪👍🏽 ❤\ufe0f \u00a0\u2003x\u3000\u0085\u2028 \u180e\u200b\ufeff\x1c\x0b\x0c\x00\x7f\x04 \n \t\n  ",
    "\U0002ebf0's \u1c89'll a\U00011de0b 1\U00010d40 \U00010041\u0301 a\u0345\u07fd\u0334 e" + "\u0301\u0323" * 20,
    "a <L> b <R>  c <LR> \n <L><R> cat cats _cat cat. é\u0301cat caf\u00e9s cafe\u0301s <|im_end|><|im_ <a><a><b>",
]
WORDS = [word for sentence in SENTENCES for word in sentence.split(" ")]
FRAGMENTS = [*"  \n\n\r\t''aesSTdm019.,-<", "'re", "'LL", "\u0301", "\u0323", "  ", "<L>", "<R>", "<LR>", "cat", "and"]


def random_text(rng: random.Random, pieces: int) -> str:
    """Mix any code points with the fragments that patterns turn on."""

    def piece() -> str:
        kind = rng.random()
        if kind < 0.6:
            return rng.choice(FRAGMENTS if kind < 0.45 else WORDS)
        code = rng.randrange(rng.choice([0x80, 0x400, 0x3400, 0x10000, 0x20000, 0x110000]))
        text = chr(code - 0x800 if 0xD800 <= code < 0xE000 else code)
        return unicodedata.normalize("NFD", text) if kind > 0.95 else text

    return "".join(piece() for _ in range(pieces))


def byte_level(prefix: bool = False, regex: bool = True) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": True, "use_regex": regex}


def steps(*stages: Json) -> Json:
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": list(stages)}}


def split(pattern: str, behavior: str = "Isolated", invert: bool = False, kind: str = "Regex") -> Json:
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def added(content: str, *flags: str) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"id": 0, "content": content} | {name: name in flags for name in names}  # the id is not heeded


def llama3() -> Json:
    bos = "<|begin_of_text|>"
    single = [{"SpecialToken": {"id": bos, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    tokens = {bos: {"id": bos, "ids": [1], "tokens": [bos]}}
    frame = {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": tokens}
    return steps(split(LLAMA3), byte_level(regex=False)) | {
        "model": {"ignore_merges": True},
        "post_processor": {"type": "Sequence", "processors": [byte_level(), frame]},
    }


def qwen() -> Json:
    return steps(split(QWEN), byte_level(regex=False)) | {"normalizer": {"type": "NFC"}}


def variants() -> dict[str, Json]:
    """Return changes to a tokenizer.json that between them use every supported feature."""
    plain = byte_level(regex=False)
    tokens = [added("<L>", "lstrip"), added("<R>", "rstrip"), added("<LR>", "lstrip", "rstrip", "normalized")]
    tokens += [added("cat", "single_word"), added("cafe\u0301s", "normalized"), added("<a>"), added("<a><b>")]
    tokens += [added("  ", "normalized"), added("\t"), added("<|im_end|>", "special")]
    changes = {
        "gpt2": {},
        "smollm2": steps({"type": "Digits", "individual_digits": True}, byte_level()),
        "llama3": llama3(),
        "qwen": qwen(),
        "prefix": steps({"type": "Digits", "individual_digits": False}, byte_level(prefix=True)),
        "added": qwen() | {"added_tokens": tokens},
        "added-prefix": steps(byte_level(prefix=True)) | {"added_tokens": tokens},
        "unknown": {"model": {"unk_token": "?"}},
        "fused-unknown": steps(plain) | {"model": {"unk_token": "?", "fuse_unk": True}},
        "by-case": steps(split(BY_CASE), plain),
        "possessive": steps(split(POSSESSIVE), byte_level(prefix=True, regex=False)),
        "literal": steps(split(".", "MergedWithNext", kind="String"), split(QWEN, "Removed", True), plain),
    }
    for behavior in ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]:
        for invert in [False, True]:
            stages = steps(split(r"[\se]", behavior, invert), byte_level(prefix=True, regex=False))
            changes[behavior + "-inverted" * invert] = stages
    return changes


def changed(base: Json, change: Json) -> str:
    return json.dumps(base | change | {"model": base["model"] | change.get("model", {})})


def templates() -> dict[str, str]:
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted((TESTDATA / "templates").glob("*.jinja"))}


def chat(*turns: str) -> Chat:
    """Make a conversation from turns such as "user:Hello"."""
    return [dict(zip(["role", "content"], turn.split(":", 1), strict=True)) for turn in turns]


CHATS = [
    chat("user:Hello"),
    chat("system: Be brief.\n", "user:Say 'reef'", "assistant:reef", "user:\u00a0Again \x1c", "assistant:\n reef \n"),
    chat("user:2+2?", "assistant:<think>\nadd\n</think>\n\n4", "user:And 3?", "assistant:<think>\nmore\n</think>\n7"),
    chat("user:Look", "assistant:", 'tool:{"a": "<b>\u2028\x01"}', "tool:2", "assistant:{{ done }} e\u0301"),
]


def random_chat(rng: random.Random) -> Chat:
    roles = ["system"] * rng.randrange(2) + ["user", "assistant"] * 3
    if rng.random() < 0.2:
        roles = rng.choices(["system", "user", "assistant", "tool"], k=6)
    extras = ["", "", "", "<think>\n", "\n</think>\n\n", "<|im_end|>\n", "<|eot_id|>"]
    return [
        {"role": role, "content": "".join(rng.choice(extras) + random_text(rng, rng.randrange(5)) for _ in range(2))}
        for role in roles[: rng.randint(1, len(roles))]
    ]


# Small templates, each on a point where Jinja engines differ.
SNIPPETS = [
    "a\n  {% if true %}\n b{{ 1 }}\n  {% endif %}\nc\n\n",
    "a \n{{ 1 }}{{- 2 }} {% if true %}{{ 3 }}\nb{% endif %}{{ 4 -}}{{ 5 }} c\r\nd",
    "  {%+ if true +%}\n a {# it's #}\n {#- b -#} c\n\t{% endif -%} \u00a0 d {{ {'a': {'b': '}}'}}.a.b }}",
    r"""{{ 'a\r\u00e9\x41\d\\n\'"' "b\"" }} {{ '{% x %}' }} it's \n""",
    "{% set a = 0 %}{% for i in range(3) %}{{ a }}{{ b }}{% set a = a + 1 %}{% set b = i %}{{ a }}{% endfor %}{{ a }}",
    "{% for i in range(9, 0, -2) if i != 7 %}{% if i < 3 %}{% break %}{% endif %}{{ loop.index * i }}{% endfor %}",
    "{% for k, v in messages[0].items() %}{{ k }}={{ v }}{{ loop.cycle(';', '.') }}{% else %}none{% endfor %}",
    "{% macro f(n, s='x', l=[]) %}{{ s }}{{ f(n - 1) if n }}{% endmacro %}{% set t %}<{{ f(2) }}>{% endset %}{{ t }}",
    "{{ ' a  b c '.split(none, 1) | tojson }} {{ 'a,b,,c'.split(',', 2) | join('|') }} {{ '-'.join('ab') }}",
    "{{ '\u00a0a\x1f'.lstrip() }}|{{ '\u00a0a\x1f'.rstrip() }}|{{ 'abc'.startswith(('x', 'a')) }}|{{ 'é1' | first }}",
    "{{ messages | tojson(indent=2) }} {{ {'b': [], 'a': [none, true]} | tojson(sort_keys=true) }}",
    "{{ messages | map(attribute='role') | list | last }} {{ 'a' is sequence }} {{ 'aXa'.replace('a', 'bb', 1) }}",
    "{{ 'héllo'[1:-1] }} {{ [1, 2, 3][::-1] }} {{ 4 is not equalto(5) }} {{ x | default('d') }} {{ 7 // 2 % 2 }}",
    "{{ bos_token }}{{ eos_token }}{{ pad_token is defined }}{{ messages[0].get('name', 'nobody') }}",
]
