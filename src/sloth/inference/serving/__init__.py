"""The HTTP server.

A request passes the `guard`, is validated by `schemas` in a route of `app`, becomes a job in `service`, and
is run by `batching`. Those modules need the `serve` extra. This one does not, for the sake of `--help`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """The most that the server accepts.

    Attributes:
        max_body_bytes: The size of a request's body.
        max_rows: The rows in one request. The default is OpenAI's.
        max_queue: The requests that are being read, are waiting or are running at one time.
    """

    max_body_bytes: int = 4 * 2**20
    max_rows: int = 2048
    max_queue: int = 256
