"""The clients that people use, against a running `sloth serve`."""

import sys
from contextlib import ExitStack

import cohere
import numpy as np
import openai
import pytest
import requests
from helpers import rows, start
from huggingface_hub import InferenceClient
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from langchain_openai import OpenAIEmbeddings

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR

pytestmark = pytest.mark.slow
QUERY, *TEXTS = [row["text1"] for row in rows(SAMPLE_DIR / "similarity-dev.csv")[:6]]


@pytest.fixture(scope="module")
def served(train):
    """For a siamese model of scores and a cross-encoder of matches: the model and its address."""
    found = {}
    with ExitStack() as stack:
        for model, task in (("sbert", "similarity"), ("cross", "paraphrase")):
            run = train(
                f"model={model}",
                "dataset=file",
                f"dataset.train={SAMPLE_DIR}/{task}-train.csv",
                "dataset.limit=null",
            )
            server = start(
                sys.executable, "-m", "sloth", "serve", run, "--port", 0, "--served-model-name", "mine"
            )
            stack.callback(server.communicate)
            stack.callback(server.terminate)
            found[model] = sloth.load(run), server.stdout.readline().split()[-1]
        yield found


def test_openai_and_langchains_embeddings(served):
    model, url = served["sbert"]
    expected, client = model.encode(TEXTS, normalize=True), openai.OpenAI(base_url=url, api_key="any")
    assert [each.id for each in client.with_options(base_url=f"{url}/v1").models.list()] == ["mine"]
    np.testing.assert_allclose(
        [each.embedding for each in client.embeddings.create(model="x", input=TEXTS).data],
        expected,
        atol=1e-5,
    )
    embeddings = OpenAIEmbeddings(base_url=f"{url}/v1", api_key="any", check_embedding_ctx_length=False)
    np.testing.assert_allclose(embeddings.embed_documents(TEXTS), expected, atol=1e-5)
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        client.embeddings.create(model="x", input=[[9906, 1917]])  # as LangChain sends by default


@pytest.mark.parametrize("kind", ["sbert", "cross"])
def test_cohere_and_langchains_reranker(served, kind):
    model, url = served[kind]
    expected = model.rank(QUERY, TEXTS)[:3]
    first = cohere.Client("any", base_url=url).rerank(
        query=QUERY, documents=[{"text": each} for each in TEXTS], top_n=3, return_documents=True
    )
    second = (client := cohere.ClientV2("any", base_url=url)).rerank(
        model="x", query=QUERY, documents=TEXTS, top_n=3
    )
    for answer in (first, second):
        assert [each.index for each in answer.results] == [each["doc_id"] for each in expected]
        assert all(0 <= each.relevance_score <= 1 for each in answer.results)
    kept = CohereRerank(model="x", client=client, top_n=3).compress_documents(
        list(map(Document, TEXTS)), QUERY
    )
    assert (
        [each.page_content for each in kept]
        == [each.document.text for each in first.results]
        == [each["text"] for each in expected]
    )
    with pytest.raises(cohere.errors.UnprocessableEntityError, match="must be a text"):
        client.rerank(model="x", query=QUERY, documents=[{"body": "a"}])


def test_the_hubs_client_compares_sentences(served):
    model, url = served["sbert"]
    cosines = model.encode(TEXTS, normalize=True) @ model.encode(QUERY, normalize=True)
    assert InferenceClient(url).sentence_similarity(QUERY, TEXTS) == pytest.approx(cosines, abs=1e-5)
    asked = {"inputs": {"source_sentence": QUERY, "sentences": TEXTS}}
    assert requests.post(f"{url}/similarity", json=asked).json() == pytest.approx(cosines, abs=1e-5)


def test_what_dify_asks_of_tei(served):
    for kind, named in (("sbert", "embedding"), ("cross", "reranker")):
        url = served[kind][1]
        info = requests.get(f"{url}/info").json()
        assert (list(info["model_type"]), info["served_model_name"]) == ([named], "mine") and requests.get(
            f"{url}/ping"
        ).ok
    ((first, *tokens, _),) = requests.post(f"{url}/tokenize", json={"inputs": ["É, the"]}).json()
    assert first == {"id": 2, "text": "[CLS]", "special": True, "start": None, "stop": None}
    assert [(each["text"], each["start"], each["stop"]) for each in tokens] == [
        ("É", 0, 2),
        (",", 2, 3),
        ("the", 4, 7),
    ]
