"""What a server takes on."""

from dataclasses import dataclass

BODY_SECONDS = 30  # for a request's body to arrive


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 4 * 2**20
    max_rows: int = 2048  # as OpenAI has it
    max_queue: int = 256  # requests that are being read, are waiting or are running
