"""Why a request gets no answer, in the form that its client expects."""

import orjson
from starlette.responses import Response

# Text Embeddings Inference's names; any other status is a matter of validation.
ERROR_TYPES = {424: "Backend", 429: "Overloaded", 500: "Backend"}
OPENAI_TYPES = {429: "rate_limit_error", 500: "server_error"}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message.encode(errors="replace").decode()

    def response(self, path: str) -> Response:
        status = self.status
        body: object = {"error": self.message, "error_type": ERROR_TYPES.get(status, "Validation")}
        if path.startswith("/v1/"):
            kind, code = (
                OPENAI_TYPES.get(status, "invalid_request_error"),
                {401: "invalid_api_key"}.get(status),
            )
            body = {"error": {"message": self.message, "type": kind, "param": None, "code": code}}
            status = 400 if status in (422, 424) else status
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
        return Response(orjson.dumps(body), status, headers, "application/json")
