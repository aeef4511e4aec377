"""The same join in DuckDB: FEATURES ACTIONS WINDOW_MS OUTPUT, where OUTPUT is .parquet or .tfrecord."""

import sys

import duckdb

features, actions, window_ms, output = sys.argv[1:]
database = duckdb.connect()
source, lists = f"'{features}'", ""
if features.endswith(("csv", "tsv")):
    source = f"read_csv({source}, sep = '{',' if features.endswith('csv') else chr(9)}')"
    lists = "REPLACE (history::BIGINT[] AS history, embedding::FLOAT[] AS embedding)"
joined = f"""
    WITH requests AS (SELECT DISTINCT ON (request_id) * {lists} FROM {source})
    SELECT r.*, EXISTS (
        FROM '{actions}' a
        WHERE a.request_id = r.request_id AND a.event = 'click'
          AND a.ts BETWEEN r.ts - 30000 AND r.ts + {window_ms}
    )::INT AS click
    FROM requests r
"""
if output.endswith(".parquet"):
    database.execute(f"COPY ({joined}) TO '{output}'")
else:
    import struct

    from fastcrc.crc32 import iscsi

    from benchmarks.join import tf_example

    def checksum(data: bytes) -> bytes:
        crc = iscsi(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    cursor = database.execute(f"SELECT * RENAME (request_id AS join_key, ts AS join_time_ms) FROM ({joined})")
    kinds = {"VARCHAR": "string", "BIGINT": "int", "INTEGER": "int", "DOUBLE": "float"}
    types = {name: kinds[str(kind).removesuffix("[]")] for name, kind, *_ in cursor.description}
    with open(output, "wb") as file:  # noqa: PTH123
        while rows := cursor.fetchmany(2048):
            for row in rows:
                example = tf_example.build(dict(zip(types, row, strict=True)), types).SerializeToString()
                size = struct.pack("<Q", len(example))
                file.writelines((size, checksum(size), example, checksum(example)))
