"""Reads W&B's offline run file: protobuf records in LevelDB's log format."""

import json
import struct
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

FILE_HEADER, RECORD_HEADER, BLOCK = 7, 7, 32768
FULL, LAST = 1, 4


def records(path):
    content, at, payload = path.read_bytes(), FILE_HEADER, b""
    while at + RECORD_HEADER <= len(content):
        if BLOCK - at % BLOCK < RECORD_HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, at)
        at += RECORD_HEADER + length
        payload += content[at - length : at]
        if kind in (FULL, LAST):
            yield Record.FromString(payload)
            payload = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_offline_run(run_folder):
    (path,) = run_folder.glob("wandb/offline-run-*/*.wandb")
    found = SimpleNamespace(history=[], summary={}, artifacts=[])
    for record in records(path):
        kind = record.WhichOneof("record_type")
        if kind == "run":
            found.id, found.group, found.tags = record.run.run_id, record.run.run_group, list(record.run.tags)
            found.config = values(record.run.config.update)
        elif kind == "history":
            found.history.append(values(record.history.item))
        elif kind == "summary":
            found.summary |= values(record.summary.update)
        elif kind == "artifact":
            found.artifacts.append(record.artifact)
        elif kind == "exit":
            found.exit_code = record.exit.exit_code
    found.tables = {
        key.removesuffix(".path"): json.loads((path.parent / "files" / file).read_text())
        for row in found.history
        for key, file in row.items()
        if key.endswith(".path")
    }
    return found
