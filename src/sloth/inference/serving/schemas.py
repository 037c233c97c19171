"""The bodies of requests, responses and errors. A field's description is also what an error asks for."""

import json
from typing import Annotated, Any, ClassVar, Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.responses import Response

from sloth.errors import suggest
from sloth.runtime.cells import without_surrogates

FAIL_FAST = Field(fail_fast=True)
Strings = Annotated[list[str], FAIL_FAST]
Columns = dict[str, str | bool | int | float | None]
Flag = Annotated[bool | None, Field(description="true or false")]
Inputs = Annotated[
    str | Strings,
    Field(
        description="a text or a list of texts. Token ids are refused, since they may be another model's. "
        "Give LangChain's OpenAIEmbeddings check_embedding_ctx_length=False, and it sends texts"
    ),
]
Count = Annotated[int | None, Field(gt=0, description="a whole number above 0")]

# Text Embeddings Inference's names; any other status is a matter of validation.
ERROR_TYPES = {424: "Backend", 429: "Overloaded", 500: "Backend"}
OPENAI_ERROR_TYPES = {429: "rate_limit_error", 500: "server_error"}
ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}

OPENAI_PATHS = ("/v1/embeddings", "/embeddings", "/v1/models")
COHERE_PATHS = ("/v1/rerank", "/v2/rerank")


class Refusal(Exception):
    """An error that becomes an HTTP response.

    Args:
        status: The response's status.
        message: The cause, and the fix.
    """

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = without_surrogates(message)

    def response(self, path: str) -> Response:
        """Build the response, in the format that the clients of this path expect."""
        status = self.status
        body: object = {"error": self.message, "error_type": ERROR_TYPES.get(status, "Validation")}
        if path in COHERE_PATHS:
            body = {"message": self.message}
        elif path in OPENAI_PATHS:
            kind = OPENAI_ERROR_TYPES.get(status, "invalid_request_error")
            code = "invalid_api_key" if status == 401 else None
            body = {"error": {"message": self.message, "type": kind, "param": None, "code": code}}
            if status in (422, 424):
                status = 400
        return Response(orjson.dumps(body), status, ERROR_HEADERS.get(status), "application/json")


class Request(BaseModel):
    """The options that every route takes. An option that a route does not know is refused."""

    model_config = ConfigDict(strict=True)
    # What the protocols' clients send for a hosted service, and has no bearing on the answer here.
    ignored_keys: ClassVar[frozenset[str]] = frozenset({"model", "user"})

    task: str | None = Field(None, max_length=200, description="the name of one of the model's tasks")
    truncate: bool | None = Field(None, description="true to cut a long text, or false to refuse to")
    truncation_direction: Literal["right", "left", "Right", "Left"] | None = Field(
        None, description="left or right"
    )

    @classmethod
    def parse(cls, content: dict[str, Any]) -> Self:
        """Validate the body of a request.

        Args:
            content: The body.

        Returns:
            The request.

        Raises:
            Refusal: If an option is unknown, missing or of the wrong type.
        """
        for key, value in content.items():
            is_known = key in cls.model_fields or key in cls.ignored_keys
            if not is_known and value not in (None, {}):
                hint = suggest(key[:200], cls.model_fields)
                raise Refusal(422, f"This route has no option `{key:.200}`. {hint}")
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            name = str(problem["loc"][0])
            fault = "is missing. It must be" if problem["type"] == "missing" else "must be"
            raise Refusal(422, f"`{name}` {fault} {cls.model_fields[name].description}.") from None


class PredictRequest(Request):
    """The body of `/predict`."""

    inputs: (
        str | Strings | Columns | Annotated[list[Strings], FAIL_FAST] | Annotated[list[Columns], FAIL_FAST]
    ) = Field(
        description='a text, a pair ["a", "b"], or a batch such as [["a"], ["b"]] or '
        '[["a", "b"], ["c", "d"]]; or an object with the columns of a row, or a list of those'
    )
    raw_scores: Flag = False
    min_confidence: float | None = Field(None, ge=0, le=1, description="a probability from 0 to 1")
    decimal: Literal["point", "comma"] | None = Field(
        None, description="point or comma: the decimal mark of numbers that are sent as texts"
    )
    top_k: Count = None
    function_to_apply: Literal["none", "sigmoid", "softmax"] | None = Field(
        None, description="none for raw scores; sigmoid or softmax for the model's own probabilities"
    )
    parameters: dict[str, Any] | None = Field(None, description="an object with any of the other options")

    @classmethod
    def parse(cls, content: dict[str, Any]) -> Self:
        """Validate the body, whose options may stand under `parameters` as huggingface_hub sends them."""
        if isinstance(content.get("parameters"), dict):
            content = content["parameters"] | content
        return super().parse(content)


class RerankRequest(Request):
    """The body of `/rerank`."""

    query: str = Field(description="a text")
    texts: Strings = Field(description="a list of texts")
    raw_scores: Flag = False
    return_text: Flag = False
    top_n: Count = None


class CohereRequest(Request):
    """The body of Cohere's rerank routes, and of Jina's."""

    # The model's own setting decides how much of a long document is read.
    ignored_keys = Request.ignored_keys | {"priority", "max_chunks_per_doc", "max_tokens_per_doc"}

    query: str = Field(description="a text")
    documents: Annotated[list[str | dict[str, Any]], FAIL_FAST] = Field(
        description='a list of texts, or of objects such as {"text": "a"}'
    )
    model: str | None = Field(None, description="any text: the server has one model")
    top_n: Count = None
    return_documents: Flag = False
    rank_fields: Strings | None = Field(None, description="the keys of a document to read")

    def texts(self) -> list[str]:
        """Return each document's text, with a line for each of its `rank_fields`, or raise `Refusal`."""
        keys = self.rank_fields or ["text"]
        texts = []
        for document in self.documents:
            if isinstance(document, str):
                texts.append(document)
                continue
            lines = [document[key] for key in keys if key in document]
            if not (lines and all(isinstance(line, str) for line in lines)):
                raise Refusal(
                    422, f"Each of `documents` must be a text, or have one under {' or '.join(keys):.200}."
                )
            texts.append("\n".join(lines))
        return texts


class Sentences(BaseModel):
    """A sentence, and those to compare it with."""

    source_sentence: str
    sentences: Strings


class SimilarityRequest(Request):
    """The body of `/similarity`."""

    inputs: Sentences = Field(description="an object with source_sentence and a list of sentences")
    parameters: dict[str, Any] | None = Field(None, description="an object with prompt_name or truncate")


class TokenizeRequest(Request):
    """The body of `/tokenize`."""

    inputs: Inputs
    add_special_tokens: Flag = True
    prompt_name: str | None = Field(None, description="the name of one of the model's prompts")


class VectorRequest(Request):
    """The options of every route that computes sentence vectors."""

    dimensions: Count = None
    prompt_name: str | None = Field(None, description="the name of one of the model's prompts")


class EmbedRequest(VectorRequest):
    """The body of `/embed`."""

    inputs: Inputs
    normalize: Flag = True


class OpenAiRequest(VectorRequest):
    """The body of OpenAI's embedding routes."""

    input: Inputs
    model: str | None = Field(None, description="any text: the server has one model")
    encoding_format: Literal["float", "base64"] | None = Field("float", description="float or base64")


class Prediction(BaseModel):
    """One class of one row, in the response of `/predict`."""

    label: str
    score: float
    chosen: bool | None = Field(
        None, description="whether `sloth predict` answers this class, at its thresholds"
    )
    unreadable: bool | None = Field(None, description="present where the model cannot read the text")
    declined: bool | None = Field(None, description="present where the row is below `min_confidence`")


class Rank(BaseModel):
    """One text in the response of `/rerank`."""

    index: int
    score: float
    text: str | None = None


class Result(BaseModel):
    """One document in the response of Cohere's routes. Its score lies from 0 to 1."""

    index: int
    relevance_score: float
    document: dict[str, Any] | None = None


class Results(BaseModel):
    """The response of Cohere's routes."""

    id: str
    model: str
    results: list[Result]


class Token(BaseModel):
    """One token in the response of `/tokenize`."""

    id: int
    text: str
    special: bool
    start: int | None = Field(description="in bytes")
    stop: int | None


class Embedding(BaseModel):
    """One vector in the response of OpenAI's routes."""

    object: Literal["embedding"]
    index: int
    embedding: list[float] | str


class Embeddings(BaseModel):
    """The response of OpenAI's embedding routes."""

    object: Literal["list"]
    data: list[Embedding]
    model: str
    usage: dict[Literal["prompt_tokens", "total_tokens"], int]


class Error(BaseModel):
    """An error in the format of Text Embeddings Inference."""

    error: str
    error_type: Literal["Backend", "Overloaded", "Validation"]


class CohereError(BaseModel):
    """An error in Cohere's format."""

    message: str


class OpenAiError(BaseModel):
    """An error in OpenAI's format."""

    error: dict[Literal["message", "type", "param", "code"], str | None]


def read_object(body: bytes, max_rows: int) -> dict[str, Any]:
    """Parse a request's body as a JSON object. Raise `Refusal` if it is none, or has too many rows."""
    try:
        content = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise Refusal(422, 'The body must be a JSON object, such as {"inputs": "a text"}.')

    row_lists = [content.get(key) for key in ("inputs", "input", "texts", "documents")]
    if isinstance(content.get("inputs"), dict):
        row_lists.append(content["inputs"].get("sentences"))
    for rows in row_lists:
        if isinstance(rows, list) and len(rows) > max_rows:
            raise Refusal(
                413,
                f"{len(rows):,} rows are over the limit of {max_rows:,}. Send fewer, or raise --max-rows.",
            )
    return content
