#!/usr/bin/env python3
"""Write tokenizer/testdata: a small tokenizer, and what tokenizers and transformers make of some texts with it.

    scripts/make-tokenizer-fixtures.py

It needs Python's tokenizers, transformers and jinja2.
"""

import json
import random
from pathlib import Path

import tokenizer_cases as cases
from jinja2 import TemplateError
from tokenizer_cases import Json
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast


def train() -> Json:
    """Learn merges from text that is not split into words, so that a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, max_token_length=6, show_progress=False)
    rng = random.Random(1)
    pairs = ["".join(rng.choices(cases.FRAGMENTS, k=3)) for _ in range(600)]
    tokenizer.train_from_iterator(cases.SENTENCES * 4 + pairs, trainer)
    file: Json = json.loads(tokenizer.to_str())
    model = file["model"]
    # Like SmolLM2's, the vocabulary lacks a byte, 4. Only ignore_merges reaches the token in its place.
    model["vocab"]["Ġpolyps"] = model["vocab"].pop("Ą")
    model["merges"] = [" ".join(pair) for pair in model["merges"] if "Ą" not in "".join(pair)]
    file["pre_tokenizer"] = cases.byte_level()
    tokens = [cases.added(token, "special") for token in cases.CHAT_TOKENS] + [cases.added("<think>")]
    file["added_tokens"] = [token | {"id": len(model["vocab"]) + i} for i, token in enumerate(tokens)]
    return file


def write(path: Path, value: object) -> None:
    """Write JSON, with a line for each item of a list."""
    text = json.dumps(value)
    if isinstance(value, list):
        text = "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
    path.write_text(text + "\n")


def main() -> None:
    folder = cases.TESTDATA / "small"
    folder.mkdir(exist_ok=True)
    base = train()
    write(folder / "tokenizer.json", base)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<|begin_of_text|>", "eos_token": "<|im_end|>"}
    config["chat_template"] = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    write(folder / "tokenizer_config.json", config)

    rng = random.Random(1)
    texts = ["", *cases.SENTENCES, *(cases.random_text(rng, 30) for _ in range(4))]
    write(cases.TESTDATA / "texts.json", texts)
    encodings = []
    for name, change in cases.variants().items():
        judge = Tokenizer.from_str(cases.changed(base, change))
        ids = [" ".join(map(str, judge.encode(text).ids)) for text in texts]
        encodings.append({"name": name, "change": change, "ids": ids})
    write(cases.TESTDATA / "encodings.json", encodings)

    renderer = PreTrainedTokenizerFast.from_pretrained(folder)
    renderings = []
    trials = [({"file": name}, text, chat) for name, text in cases.templates().items() for chat in cases.CHATS]
    for key, template, chat in trials + [({"source": text}, text, cases.CHATS[0]) for text in cases.SNIPPETS]:
        try:
            text = renderer.apply_chat_template(
                chat, chat_template=template, tokenize=False, add_generation_prompt=True
            )
            renderings.append(key | {"messages": chat, "text": text})
        except TemplateError as error:
            renderings.append(key | {"messages": chat, "error": str(error)})
    write(cases.TESTDATA / "renderings.json", renderings)


if __name__ == "__main__":
    main()
