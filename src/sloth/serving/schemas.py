"""The bodies of requests, answers and refusals. A field's description is also what an error asks for."""

import json
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.responses import Response

FAIL_FAST = Field(fail_fast=True)
Strings = Annotated[list[str], FAIL_FAST]
Columns = dict[str, str | bool | int | float | None]
Flag = Annotated[bool | None, Field(description="true or false")]
Inputs = Annotated[
    str | Strings,
    Field(description="a text or a list of texts. Token ids are refused, since they may be another model's"),
]
Count = Annotated[int | None, Field(gt=0, description="a whole number above 0")]

# Text Embeddings Inference's names; any other status is a matter of validation.
ERROR_TYPES = {424: "Backend", 429: "Overloaded", 500: "Backend"}
OPENAI_TYPES = {429: "rate_limit_error", 500: "server_error"}


class Refusal(Exception):
    """Why a request gets no answer, in the form that its client expects."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message.encode(errors="replace").decode()

    def response(self, path: str) -> Response:
        status = self.status
        body: object = {"error": self.message, "error_type": ERROR_TYPES.get(status, "Validation")}
        if path.startswith("/v1/"):
            kind = OPENAI_TYPES.get(status, "invalid_request_error")
            code = "invalid_api_key" if status == 401 else None
            body = {"error": {"message": self.message, "type": kind, "param": None, "code": code}}
            status = 400 if status in (422, 424) else status
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
        return Response(orjson.dumps(body), status, headers, "application/json")


class Request(BaseModel):
    model_config = ConfigDict(strict=True)
    task: str | None = Field(None, max_length=200, description="the name of one of the model's tasks")
    truncate: bool | None = Field(None, description="true to cut a long text, or false to refuse to")
    truncation_direction: Literal["right", "left", "Right", "Left"] | None = Field(
        None, description="left or right"
    )

    @classmethod
    def parse(cls, content: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            name = str(problem["loc"][0])
            fault = "is missing. It must be" if problem["type"] == "missing" else "must be"
            raise Refusal(422, f"`{name}` {fault} {cls.model_fields[name].description}.") from None


class PredictRequest(Request):
    inputs: (
        str | Strings | Columns | Annotated[list[Strings], FAIL_FAST] | Annotated[list[Columns], FAIL_FAST]
    ) = Field(
        description='a text, a pair ["a", "b"], or a batch such as [["a"], ["b"]] or '
        '[["a", "b"], ["c", "d"]]; or an object with the columns of a row, or a list of those'
    )
    raw_scores: Flag = False
    parameters: dict[str, int | str | None] | None = Field(
        None, description="an object with top_k or function_to_apply"
    )

    @property
    def top_k(self) -> int | None:
        count = (self.parameters or {}).get("top_k")
        return count if isinstance(count, int) and count > 0 else None


class RerankRequest(Request):
    query: str = Field(description="a text")
    texts: Strings = Field(description="a list of texts")
    raw_scores: Flag = False
    return_text: Flag = False
    top_n: Count = None


class VectorRequest(Request):
    dimensions: Count = None
    prompt_name: str | None = Field(None, description="the name of one of the model's prompts")


class EmbedRequest(VectorRequest):
    inputs: Inputs
    normalize: Flag = True


class OpenAiRequest(VectorRequest):
    input: Inputs
    model: str | None = Field(None, description="any text: the server has one model")
    encoding_format: Literal["float", "base64"] | None = Field("float", description="float or base64")


class Prediction(BaseModel):
    label: str
    score: float
    chosen: bool | None = Field(
        None, description="whether `sloth predict` answers this class, at its thresholds"
    )
    unreadable: bool | None = Field(None, description="present where the model cannot read the text")


class Rank(BaseModel):
    index: int
    score: float
    text: str | None = None


class Embedding(BaseModel):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Embeddings(BaseModel):
    object: Literal["list"]
    data: list[Embedding]
    model: str
    usage: dict[Literal["prompt_tokens", "total_tokens"], int]


class Error(BaseModel):
    error: str
    error_type: Literal["Backend", "Overloaded", "Validation"]


class OpenAiError(BaseModel):
    error: dict[Literal["message", "type", "param", "code"], str | None]


def read_object(body: bytes, max_rows: int) -> dict[str, Any]:
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise Refusal(422, 'The body must be a JSON object, such as {"inputs": "a text"}.')
    for name in ("inputs", "input", "texts"):
        if isinstance(rows := content.get(name), list) and len(rows) > max_rows:
            raise Refusal(
                413,
                f"{len(rows):,} rows are over the limit of {max_rows:,}. Send fewer, or raise --max-rows.",
            )
    return content
