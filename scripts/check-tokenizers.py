#!/usr/bin/env python3
"""Check the tokenizer package against Hugging Face's tokenizers and transformers.

    scripts/check-tokenizers.py

It needs Go, and Python's torch, tokenizers, transformers and jinja2. It downloads the tokenizer files of GPT-2 and
SmolLM2-135M-Instruct. The exit status is 1 if any check fails.
"""

import json
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizer_cases as cases
from huggingface_hub import hf_hub_download
from jinja2 import TemplateError
from judge import run, verdict
from tokenizer_cases import Json
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

DOCUMENT = 4000  # characters


class Checker:
    """Runs our tokenizer through tokenizer/internal/driver, and keeps the verdicts."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.driver, self.passed = scratch, scratch / "driver.exe", True
        run("go", "build", "-o", self.driver, "./tokenizer/internal/driver")

    def folder(self, tokenizer_json: str) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / "tokenizer.json").write_text(tokenizer_json, encoding="utf-8")
        return folder

    def ours(self, source: Path | str, **request: object) -> Any:
        data = json.dumps(request, ensure_ascii=False).encode()
        return json.loads(subprocess.run([self.driver, source], input=data, stdout=subprocess.PIPE, check=True).stdout)

    def verdict(self, passed: bool, text: str) -> None:
        self.passed &= verdict(passed, text)

    def same(self, what: str, inputs: list[Any], ours: list[Any], theirs: list[Any]) -> None:
        wrong = [row for row in zip(inputs, ours, theirs, strict=True) if row[1] != row[2]]
        self.verdict(not wrong, f"{what}: {len(inputs) - len(wrong)} of {len(inputs)} equal")
        if wrong:
            shortest = min(wrong, key=lambda row: len(str(row[0])))
            for label, value in zip(["input", "ours", "theirs"], shortest, strict=True):
                print(f"     {label}: {value!a:.600}")

    def ids(self, what: str, folder: Path, texts: list[str]) -> tuple[float, float]:
        """Compare ids, and return our seconds and theirs."""
        judge = Tokenizer.from_file(str(folder / "tokenizer.json"))
        encoded, seconds = [], 0.0
        for batch in chunks(texts, 500):  # which is no slower than one batch, and needs less memory
            start = time.perf_counter()
            encodings = judge.encode_batch_fast(batch)
            seconds += time.perf_counter() - start
            encoded += [encoding.ids for encoding in encodings]
        answer = self.ours(folder, Texts=texts)
        self.same(what, texts, answer["IDs"], encoded)
        return answer["Seconds"], seconds


def chunks(items: Any, size: int) -> list[Any]:
    return [items[i : i + size] for i in range(0, len(items), size)]


def documents(paths: Iterable[Path], size: int) -> list[str]:
    """Return about so many characters of the files."""
    found: list[str] = []
    for path in paths:
        text = path.read_text(encoding="utf-8", errors="replace")[:size]
        found += chunks(text, DOCUMENT)
        if (size := size - len(text)) == 0:
            break
    return found


def mixed_text(rng: random.Random) -> list[str]:
    """Return 10 MB: prose, Go, Python, sentences of many scripts, and made-up words of more."""
    python = Path(sysconfig.get_path("stdlib"))
    go = Path(run("go", "env", "GOROOT").strip())
    prose = [
        *sorted(cases.ROOT.glob("docs/*.md")),
        *python.glob("pydoc_data/topics.py"),
        *sorted(go.glob("doc/*.html")),
    ]
    texts = documents([*prose, *go.glob("src/testdata/*.txt")], 2_500_000)
    texts += documents(sorted(go.glob("src/[a-z]*/*.go")), 3_000_000)
    texts += documents(sorted(python.glob("*.py")), 2_500_000)
    scripts = [0x100, 0x300, 0x390, 0x410, 0x5D0, 0x620, 0x900, 0xB90, 0xE00, 0x1100, 0x3040, 0x4E00, 0xAC00, 0x1F600]
    made_up = ["".join(chr(first + rng.randrange(80)) for _ in range(rng.randint(1, 6))) for first in scripts * 300]
    size = sum(len(text.encode()) for text in texts)
    while size < 10_000_000:
        words = rng.choices(made_up, k=200) + rng.choices(cases.WORDS, k=200) + rng.choices(cases.SENTENCES, k=5)
        texts.append("".join(word + rng.choice("      \n\t\u00a0,") for word in rng.sample(words, len(words))))
        size += len(texts[-1].encode())
    return texts


def check_models(check: Checker, folders: dict[str, Path], mixed: list[str], noise: list[str]) -> None:
    megabytes = sum(len(text.encode()) for text in mixed) / 1e6
    for name, folder in folders.items():
        ours, theirs = check.ids(f"{name}, {megabytes:.1f} MB of mixed text", folder, mixed)
        speeds = f"{megabytes / ours:.1f} MB/s, and encode_batch_fast {megabytes / theirs:.1f}"
        check.verdict(ours <= theirs, f"{name}, speed on {os.cpu_count()} cores: {speeds}")
        check.ids(f"{name}, random Unicode", folder, noise)


def check_features(check: Checker, base: Json, noise: list[str], rng: random.Random) -> None:
    for name, change in cases.variants().items():
        check.ids(f"feature {name}", check.folder(cases.changed(base, change)), noise)
    folder = check.folder(json.dumps(base))
    judge = Tokenizer.from_file(str(folder / "tokenizer.json"))
    lists = [rng.choices(range(judge.get_vocab_size() + 5), k=8) for _ in range(5000)]
    decoded = judge.decode_batch(lists, skip_special_tokens=False)
    check.same("decoding random ids", lists, check.ours(folder, Decode=lists)["Decoded"], decoded)


def check_code_points(check: Checker, base: Json) -> None:
    """Try each code point of the planes that have characters, in ways that show in the ids how it is classed."""
    points = [chr(code) for code in [*range(0xD800), *range(0xF900, 0x33500), *range(0xE0000, 0xE0200)]]
    names = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf"
    plain = cases.byte_level(regex=False)
    trials = []
    for bit in range(5):  # five answers tell the categories apart
        chosen = "".join(rf"\p{{{name}}}" for i, name in enumerate(names.split(), 1) if i >> bit & 1)
        trials.append((f"categories {bit}", cases.steps(cases.split(f"[{chosen}]+", "Removed"), plain), "{}"))
    digits = cases.steps({"type": "Digits", "individual_digits": True}, cases.byte_level(prefix=True, regex=False))
    trials += [
        ("Digits", digits, "{}"),
        ("single_word", cases.steps(plain) | {"added_tokens": [cases.added("\t", "single_word", "lstrip")]}, "{}\t."),
        ("NFC", cases.steps(plain) | {"normalizer": {"type": "NFC"}}, "a{0}\u0334{0}"),
    ]
    for name, change, form in trials:
        texts = ["".join(map(form.format, some)) for some in chunks(points, 64)]
        check.ids(f"every code point, {name}", check.folder(cases.changed(base, change)), texts)


def check_saved(check: Checker, texts: list[str]) -> None:
    # GPT2() keeps the letters of Unicode 15, for stored runs. A newer one before 's is cut otherwise: see the docs.
    texts = [text.replace("\U0002ebf0", "").replace("\u1c89", "") for text in texts]
    for name in ["gpt2", "bytes"]:
        for model_type in ["gpt2", "llama"]:
            folder = Path(tempfile.mkdtemp(dir=check.scratch))
            (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
            ours = check.ours(name, Texts=texts, Save=str(folder))["IDs"]
            theirs = AutoTokenizer.from_pretrained(folder)(texts)["input_ids"]
            check.same(f"AutoTokenizer on {name} saved beside a {model_type} model", texts, ours, theirs)


def check_older_files(check: Checker, gpt2: Path, noise: list[str]) -> None:
    model = json.loads((gpt2 / "tokenizer.json").read_bytes())["model"]
    for kind in ["GPT2Tokenizer", "Qwen2Tokenizer"]:
        folder = Path(tempfile.mkdtemp(dir=check.scratch))
        for name, content in {
            "vocab.json": json.dumps(model["vocab"]),
            "merges.txt": "\n".join(["#version: 0.2", *model["merges"], ""]),
            "added_tokens.json": json.dumps({"<R>": 50258, "<L>": 50257}),
            "special_tokens_map.json": json.dumps({"pad_token": "<LR>"}),
            "tokenizer_config.json": json.dumps({"tokenizer_class": kind}),
        }.items():
            (folder / name).write_text(content, encoding="utf-8")
        theirs = AutoTokenizer.from_pretrained(folder)(noise)["input_ids"]
        check.same(f"vocab.json and merges.txt, {kind}", noise, check.ours(folder, Texts=noise)["IDs"], theirs)


def check_chats(check: Checker, name: str, folder: Path, chats: list[cases.Chat]) -> None:
    judge = PreTrainedTokenizerFast.from_pretrained(folder)

    def theirs(chat: cases.Chat) -> object:
        try:
            text = judge.apply_chat_template(chat, tokenize=False)
        except TemplateError as error:
            return f"tokenizer: the chat template: {error}"
        prompt = judge.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
        return text, prompt, judge.apply_chat_template(chat, return_dict=False)

    ours = [c["Error"] or (c["Text"], c["Prompt"], c["IDs"]) for c in check.ours(folder, Chats=chats)["Chats"]]
    check.same(f"conversations, {name}", chats, ours, [theirs(chat) for chat in chats])


def download(model: str) -> Path:
    hf_hub_download(model, "tokenizer_config.json")
    return Path(hf_hub_download(model, "tokenizer.json")).parent


def main() -> None:
    rng = random.Random(1)
    gpt2, smollm2 = download("openai-community/gpt2"), download("HuggingFaceTB/SmolLM2-135M-Instruct")
    small = json.loads((cases.TESTDATA / "small" / "tokenizer.json").read_bytes())
    large = json.loads((gpt2 / "tokenizer.json").read_bytes())
    mixed, noise = mixed_text(rng), cases.SENTENCES + [cases.random_text(rng, rng.randrange(40)) for _ in range(10_000)]
    with tempfile.TemporaryDirectory() as scratch:
        check = Checker(Path(scratch))
        folders = {"GPT-2": gpt2, "SmolLM2": smollm2}
        for name, change in {"Llama 3's steps": cases.llama3(), "Qwen's steps": cases.qwen()}.items():
            folders[name] = check.folder(cases.changed(large, change))  # on GPT-2's vocabulary
        check_models(check, folders, mixed, noise)
        check_features(check, small, noise[:1500], rng)
        check_code_points(check, small)
        check_saved(check, mixed[::40] + cases.SENTENCES)
        check_older_files(check, gpt2, noise[:1500])
        chats = cases.CHATS + [cases.random_chat(rng) for _ in range(200)]
        check_chats(check, "SmolLM2's own template", smollm2, chats)
        for name, template in cases.templates().items():
            folder = check.folder(cases.changed(small, cases.llama3()))
            config = json.loads((cases.TESTDATA / "small" / "tokenizer_config.json").read_bytes())
            (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": template}))
            check_chats(check, f"{name}.jinja", folder, chats)
    sys.exit(0 if check.passed else 1)


if __name__ == "__main__":
    main()
