"""Writes the Parquet files beside this script, with pyarrow. The problems are invented."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent
COLUMNS = {
    "question": ['Zoë has 3 "big" pears and buys 4. How many has she?', "What is twice 600?"],
    "answer": ["3 + 4 = <<3+4=7>>7\n#### 7", "2 * 600 = 1200\n#### 1,200"],
}

pq.write_table(pa.table(COLUMNS), HERE / "problems.parquet")
pq.write_table(pa.table({"prompt": COLUMNS["question"]}), HERE / "other-columns.parquet")
