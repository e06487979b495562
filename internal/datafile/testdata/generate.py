"""Writes the tables in this folder with pyarrow and pandas, and beside each the rows that they read back.

Run: python generate.py (needs pyarrow and pandas)
"""

import datetime
import decimal
import json
import pathlib
import uuid
from typing import Any

import numpy
import pandas
import pyarrow
import pyarrow.parquet

HERE = pathlib.Path(__file__).parent

TEXTS = ["plain", 'a "quote", a comma; and\ta tab', "two\nlines", " é🙂 ", "007", "back\\slash"]


def write_rows(name: str, rows: list[dict[str, Any]]) -> None:
    lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in rows]
    (HERE / f"{name}.jsonl").write_text("".join(lines), encoding="utf-8")


def chat_row(i: int) -> dict[str, Any]:
    calls = [{"function": {"name": "add", "arguments": '{"a": 1}'}}, None][: i % 3]
    messages = [
        {"role": "user", "content": TEXTS[i % len(TEXTS)]},
        {"role": "assistant", "content": None, "tool_calls": calls},
        None,
    ]
    return {
        "messages": None if i % 7 == 6 else messages[: i % 4],
        "grid": [[i, None], [], None][: i % 5],
        "metadata": None if i % 3 == 2 else {"id": i, "tags": ["a", "b"][: i % 4]},
    }


def write_chat() -> None:
    table = pyarrow.Table.from_pylist([chat_row(i) for i in range(30)])
    write_rows("chat", table.to_pylist())
    forms: dict[str, dict[str, Any]] = {
        "default": {},
        "groups": {"row_group_size": 12, "compression": "zstd", "use_compliant_nested_type": False},
        "pages": {"data_page_size": 1, "write_batch_size": 8, "use_dictionary": False, "compression": "none"},
        "v2": {"data_page_version": "2.0", "compression": "gzip"},
        "lz4": {"compression": "lz4"},
        "checksums": {"write_page_checksum": True, "compression": "brotli"},
    }
    for name, options in forms.items():
        pyarrow.parquet.write_table(table, HERE / f"chat.{name}.parquet", store_schema=False, **options)


def as_json(value: Any) -> Any:
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat().replace("+00:00", "Z")
    if isinstance(value, decimal.Decimal):
        return float(value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, uuid.UUID):
        return str(value)
    return value


def write_types() -> None:
    moment = datetime.datetime(1969, 7, 20, 20, 17, 40, 123456)
    columns = {
        "bool": (True, pyarrow.bool_()),
        "int8": (-5, pyarrow.int8()),
        "int64": (-(2**63), pyarrow.int64()),
        "uint32": (2**32 - 1, pyarrow.uint32()),
        "uint64": (2**64 - 1, pyarrow.uint64()),
        "half": (numpy.float16(-1.5), pyarrow.float16()),
        "float": (2.0, pyarrow.float32()),
        "double": (1e-7, pyarrow.float64()),
        "decimal": (decimal.Decimal("-12.34"), pyarrow.decimal128(20, 2)),
        "date": (moment.date(), pyarrow.date32()),
        "time": (moment.time(), pyarrow.time64("us")),
        "local": (moment, pyarrow.timestamp("us")),
        "utc": (moment, pyarrow.timestamp("us", "UTC")),
        "bytes": (b"text", pyarrow.binary()),
        "uuid": (bytes(range(16)), pyarrow.uuid()),
        "json": ('{"a": [1]}', pyarrow.json_()),
        "map": ([(1, "a"), (2, None)], pyarrow.map_(pyarrow.int32(), pyarrow.string())),
        "nothing": (None, pyarrow.null()),
    }
    table = pyarrow.table(
        {name: pyarrow.array([value, None], kind) for name, (value, kind) in columns.items()}
    )
    pyarrow.parquet.write_table(table, HERE / "types.default.parquet", store_schema=False)
    rows = [{k: as_json(v) for k, v in row.items()} for row in table.to_pylist(maps_as_pydicts="strict")]
    rows[0]["json"] = json.loads(rows[0]["json"])
    write_rows("types", rows)
    spark = table.select(["local"])
    pyarrow.parquet.write_table(spark, HERE / "spark.int96.parquet", use_deprecated_int96_timestamps=True)
    write_rows("spark", [{"local": row["local"]} for row in rows])


def write_frame() -> None:
    rows = [{"question": text, "answer": None if i == 2 else str(i)} for i, text in enumerate(TEXTS)]
    write_rows("frame", rows)
    frame = pandas.DataFrame(rows, index=[5, 3, 8, 0, 1, 2])
    frame.to_parquet(HERE / "frame.pandas.parquet")
    frame.to_json(HERE / "frame.indented.json", orient="records", indent=2)
    frame.to_csv(HERE / "frame.index.csv")
    frame.to_csv(HERE / "frame.index.tsv", sep="\t")
    frame.to_csv(HERE / "frame.excel.csv", sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    frame.to_csv(HERE / "frame.unicode.txt", sep="\t", index=False, encoding="utf-16", lineterminator="\r\n")


def write_faults() -> None:
    table = pyarrow.table(
        {"score": [float("nan"), float("inf"), 1.5, 2.0], "image": [b"a", b"b", b"\x89PNG", b"c"]}
    )
    pyarrow.parquet.write_table(table, HERE / "faults.parquet")
    pyarrow.parquet.write_table(table.slice(0, 0), HERE / "empty.parquet")


if __name__ == "__main__":
    write_chat()
    write_types()
    write_frame()
    write_faults()
