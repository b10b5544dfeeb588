"""Writes this folder's Parquet files with pyarrow, each beside the same records as JSON Lines.

Run it in this folder: python make_parquet.py
"""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

Record = dict[str, Any]


def turn(role: str, content: Any, **more: Any) -> Record:
    return {"role": role, "content": content, **more}


def chat(i: int) -> list[Record]:
    system = [turn("system", "Be brief.")] if i % 3 == 0 else []
    exchange = [turn("user", f"Polyp {i % 5}?"), turn("assistant", "🪸" * (i % 4))]
    return system + exchange * (1 + i % 2)


def parts(text: str) -> list[Record]:
    return [{"type": "text", "text": half} for half in (text[:2], text[2:])]


def write(name: str, records: list[Record], variants: dict[str, Record]) -> None:
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    Path(f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")
    for variant, options in variants.items():
        table = pa.Table.from_pylist(records)
        if text_type := options.pop("text_type", None):
            index = table.schema.get_field_index("text")
            table = table.set_column(index, "text", table["text"].cast(text_type))
        # Several row groups, of several pages each.
        small = {"row_group_size": 7, "data_page_size": 1, "write_batch_size": 3}
        pq.write_table(table, f"{name}-{variant}.parquet", **small, **options)


def main() -> None:
    texts: list[Record] = [
        {"id": i if i % 2 else None, "text": "naïve polyp " * (i % 5), "tags": ["a"] * i} for i in range(12)
    ]
    write(
        "text",
        texts,
        {
            "snappy": {"compression": "snappy", "data_page_version": "1.0"},
            "large": {"compression": "zstd", "text_type": pa.large_string()},
            "gzip": {"compression": "gzip", "data_page_version": "2.0"},
            "brotli": {"compression": "brotli", "use_dictionary": False},
            "lz4": {"compression": "lz4", "write_page_checksum": True},
            "delta": {
                "compression": "none",
                "use_dictionary": False,
                "column_encoding": {"text": "DELTA_BYTE_ARRAY"},
            },
        },
    )
    chats: list[Record] = [{"prompt": "other", "messages": chat(i)} for i in range(12)]
    chats[0]["messages"][0] |= {"name": "reef", "tool_calls": []}
    chats[5]["messages"][1] = turn("assistant", "Wrong.", weight=0)
    write(
        "messages",
        chats,
        {
            "snappy": {"compression": "snappy", "data_page_version": "1.0"},
            "v2": {"compression": "zstd", "data_page_version": "2.0"},
            "item": {"use_compliant_nested_type": False, "use_dictionary": False},
        },
    )
    in_parts = [[turn(m["role"], parts(m["content"])) for m in chat(i)] for i in range(9)]
    write("parts", [{"prompt": c[:-1], "completion": c[-1:]} for c in in_parts], {"zstd": {"compression": "zstd"}})

    call = turn("assistant", None, tool_calls=[{"function": {"name": "count"}}])
    asked = turn("user", "How many?")
    bad: dict[str, list[Record]] = {
        "null": [{"text": "a"}] * 8 + [{"text": None}],
        "null-content": [{"messages": chat(1)}, {"messages": [turn("user", None)]}],
        "tool": [{"messages": chat(1)}, {"messages": [asked, call]}],
        "number": [{"text": 8}],
        "columns": [{"title": "a", "body": "b"}],
    }
    for name, records in bad.items():
        pq.write_table(pa.Table.from_pylist(records), f"bad-{name}.parquet", row_group_size=4)


if __name__ == "__main__":
    main()
