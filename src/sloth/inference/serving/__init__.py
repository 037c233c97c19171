"""The HTTP server. Its modules need the `serve` extra; this one does not, so `--help` can show the limits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 4 * 2**20
    max_rows: int = 2048  # as OpenAI has it
    max_queue: int = 256  # requests that are being read, are waiting or are running
