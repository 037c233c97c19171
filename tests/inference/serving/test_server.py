"""A real server on the loopback, in a thread, and the real clients."""

import http.client
import json
import signal
import socket
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import openai
import pytest
import requests
import uvicorn
from helpers import rows, start
from huggingface_hub import InferenceClient
from prometheus_client.parser import text_string_to_metric_families
from search_data import FAQ, save

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.inference.model import loaded_models
from sloth.inference.serving import Limits
from sloth.inference.serving.app import make_app
from sloth.inference.serving.server import exposure
from sloth.inference.serving.service import Service
from sloth.runtime.calibration import Calibration

PAIRS = [[row["text1"], row["text2"]] for row in rows(SAMPLE_DIR / "similarity-dev.csv")[:40]]
TEXTS = [first for first, _ in PAIRS]
LONG = " ".join(TEXTS)
SMALL = Limits(max_body_bytes=20_000, max_rows=50, max_queue=64)


@contextmanager
def serving(model, task=None, limits=SMALL, key=None):
    app = make_app(Service(loaded_models(model), "tiny", task), limits, key)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def runs(train):
    return {model: train(f"model={model}", "pairs.both_orders=true") for model in ("cross", "sbert")}


@pytest.fixture(scope="module")
def urls(runs):
    with ExitStack() as stack:
        yield {model: stack.enter_context(serving(sloth.load(run))) for model, run in runs.items()}


def post(url, **body):
    response = requests.post(url, json=body, timeout=60)
    assert response.status_code == 200, response.text
    return response.json()


def metric(url, name):
    families = text_string_to_metric_families(requests.get(f"{url}/metrics").text)
    return sum(sample.value for family in families for sample in family.samples if sample.name == name)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextmanager
def held(run, **keys):
    """A server whose model waits for `go`, and fails on the word `boom`. `seen` has each batch's size."""
    model = sloth.load(run)
    (predictor,) = loaded_models(model)
    real, go, seen = predictor.pool, threading.Event(), []
    ((boom,),) = predictor.tokenizer.tokenize([("boom",)])

    def held_pool(sequences, remember):
        seen.append(len(sequences))
        go.wait(60)
        if any(np.array_equal(sequence[0], boom) for sequence in sequences):
            raise RuntimeError("boom")
        return real(sequences, remember)

    predictor.pool = held_pool
    with serving(model, "sentiment", **keys) as url, ThreadPoolExecutor(8) as pool:
        try:
            yield (
                url,
                go,
                seen,
                lambda text: pool.submit(requests.post, f"{url}/predict", json={"inputs": text}),
            )
        finally:
            go.set()


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("model", ["cross", "sbert"])
def test_answers_equal_predict_however_they_are_batched(runs, model, int8):
    loaded, pairs = sloth.load(runs[model], int8=int8), [*PAIRS, [LONG, "a"]]
    with serving(sloth.load(runs[model], int8=int8)) as url, ThreadPoolExecutor(16) as pool:
        alone = list(pool.map(lambda pair: post(f"{url}/predict", inputs=pair, task="similarity"), pairs))
        together = post(f"{url}/predict", inputs=pairs, task="similarity")
        classes = post(f"{url}/predict", inputs=[[text] for text in TEXTS], task="sentiment")
    for found in (alone, together):
        assert [each["score"] for (each,) in found] == pytest.approx(
            loaded.predict(pairs, "similarity"), abs=1e-4
        )
    assert [row[0]["label"] for row in classes] == list(map(str, loaded.predict(TEXTS, "sentiment")))
    expected = np.sort(loaded.predict_proba(TEXTS, "sentiment"))
    np.testing.assert_allclose(
        [sorted(each["score"] for each in row) for row in classes], expected, atol=1e-4
    )


def test_an_ensemble_is_served(runs):
    with serving(sloth.load(*runs.values(), runs["cross"]), "similarity") as url:
        found = [each["score"] for (each,) in post(f"{url}/predict", inputs=PAIRS)]
    assert found == pytest.approx(
        sloth.load(*runs.values(), runs["cross"]).predict(PAIRS, "similarity"), abs=1e-4
    )


def test_the_threshold_chooses_what_comes_first(runs):
    model = sloth.load(runs["cross"])
    for threshold, place in ((0.0, 1), (1.0, 0)):
        loaded_models(model).only.spec.calibration["paraphrase"] = Calibration(threshold=threshold)
        with serving(model, "paraphrase") as url:
            first, second = post(f"{url}/predict", inputs=PAIRS[0])
            labels = requests.get(f"{url}/info").json()["model_type"]["reranker"]["id2label"]
        assert (first["label"], first["chosen"], second["chosen"]) == (labels[str(place)], True, False)


def test_rerank_sorts_by_the_model_s_score(runs, urls):
    found = post(f"{urls['cross']}/rerank", query="Why?", texts=TEXTS, return_text=True, task="similarity")
    expected = sloth.load(runs["cross"]).rank("Why?", TEXTS, "similarity")
    assert [each["score"] for each in found] == pytest.approx([hit["score"] for hit in expected], abs=1e-4)
    assert all(each["text"] == TEXTS[each["index"]] for each in found)


def scores_by_index(found):
    return [each["score"] for each in sorted(found, key=lambda each: each["index"])]


@pytest.mark.parametrize("task", ["paraphrase", "similarity", "sentiment", None])
def test_rank_and_rerank_agree_for_a_siamese_model(runs, urls, task):
    model, pairs = sloth.load(runs["sbert"]), [("Why?", text) for text in TEXTS]
    if task == "paraphrase":
        expected = model.predict_proba(pairs, task)[:, 1]
    elif task == "similarity":
        expected = model.predict(pairs, task)
    else:  # no one task scores a pair
        expected = model.encode(TEXTS, normalize=True) @ model.encode(["Why?"], normalize=True)[0]
    served = post(f"{urls['sbert']}/rerank", query="Why?", texts=TEXTS, task=task)
    ranked = [{"index": hit["doc_id"], "score": hit["score"]} for hit in model.rank("Why?", TEXTS, task)]
    for found in (served, ranked):
        assert scores_by_index(found) == pytest.approx(expected, abs=1e-5)
        assert found == sorted(found, key=lambda each: -each["score"])


def test_scores_that_are_clipped_alike_keep_their_order(runs):
    model = sloth.load(runs["sbert"])
    expected = [hit["text"] for hit in model.rank("Why?", TEXTS[:8], "similarity")]
    loaded_models(model).only.network.heads["similarity"].boundary += 1
    found = model.rank("Why?", TEXTS[:8], "similarity")
    assert [(hit["text"], hit["score"]) for hit in found] == [(text, 0) for text in expected]


def test_rerank_squashes_logits_unless_raw_scores_are_asked_for(train, tmp_path):
    faq = save(tmp_path / "faq.csv", ["question", "answer"], FAQ)
    run = train("dataset=file", f"dataset.train={faq}", "model=cross")
    logits = np.array(sloth.load(run).predict([("Why?", text) for text in TEXTS]))
    with serving(sloth.load(run)) as url:
        plain, raw = (post(f"{url}/rerank", query="Why?", texts=TEXTS, raw_scores=x) for x in (None, True))
    assert scores_by_index(raw) == pytest.approx(logits, abs=1e-5)
    assert scores_by_index(plain) == pytest.approx(1 / (1 + np.exp(-logits)), abs=1e-5)


@pytest.mark.parametrize("door", ["http", "rank", "search"])
@pytest.mark.parametrize("name", ["cross", "sbert"])
def test_a_long_query_is_not_copied_for_each_text(runs, tiny_bert, name, door):
    query, texts = "¿ where is my order " * 5000, [f"order {number}" for number in range(400)]
    model, first = sloth.load(runs[name]), sloth.load(tiny_bert)
    saved = loaded_models(model).only
    saved.spec.tasks = [saved.task_spec("similarity")]
    expected = model.predict([(query, text) for text in texts[:3]])
    with serving(model, limits=Limits()) as url:
        tracemalloc.start()
        try:
            found = {
                "http": lambda: post(f"{url}/rerank", query=query, texts=texts),
                "rank": lambda: model.rank(query, texts),
                "search": lambda: first.search(query, texts, len(texts), rerank=model),
            }[door]()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < len(query) * len(texts) / 4
    scores = {each.get("index", each.get("doc_id")): each["score"] for each in found}
    assert [scores[at] for at in range(3)] == pytest.approx(expected, abs=1e-4)


def test_a_siamese_model_reads_a_request_s_query_once(runs):
    with held(runs["sbert"]) as (url, go, seen, _):
        go.set()
        post(f"{url}/rerank", query=LONG, texts=[f"order {n}" for n in range(40)], task="similarity")
    assert sum(seen) == 41


def test_blank_texts_are_answered_as_in_python(runs, urls):
    model, url, texts = sloth.load(runs["sbert"]), urls["sbert"], ["a book", " \t\n", ""]
    found = post(f"{url}/predict", inputs=[[text] for text in texts], task="sentiment")
    expected = model.predict_proba(texts, "sentiment").max(1)
    assert [row[0]["score"] for row in found] == pytest.approx(expected, abs=1e-5)
    vectors = model.encode(texts, normalize=True)
    np.testing.assert_allclose(post(f"{url}/embed", inputs=texts), vectors, atol=1e-5)
    found = post(f"{url}/rerank", query=" ", texts=texts, task="similarity")
    expected = model.predict([(" ", text) for text in texts], "similarity")
    assert scores_by_index(found) == pytest.approx(expected, abs=1e-4)


def test_the_openai_client(runs, urls):
    client, model = openai.OpenAI(base_url=f"{urls['sbert']}/v1", api_key="none"), sloth.load(runs["sbert"])
    for keys in ({}, {"encoding_format": "float"}, {"dimensions": 8}):  # by itself it asks for base64
        found = client.embeddings.create(model="any", input=TEXTS, **keys)
        expected = model.encode(TEXTS, normalize=True, width=keys.get("dimensions"))
        np.testing.assert_allclose([each.embedding for each in found.data], expected, atol=1e-4)
    assert found.usage.total_tokens > 3 * len(TEXTS) and found.data[-1].index == len(TEXTS) - 1
    with pytest.raises(openai.BadRequestError, match="Token ids are refused") as caught:
        client.embeddings.create(model="any", input=[[1, 2]])
    assert caught.value.type == "invalid_request_error"


def test_the_hub_s_client(runs, urls):
    model = sloth.load(runs["sbert"])
    found = InferenceClient(f"{urls['sbert']}/embed", token="none").feature_extraction(TEXTS, normalize=False)
    np.testing.assert_allclose(found, model.encode(TEXTS), atol=1e-4)
    with serving(sloth.load(runs["sbert"]), "sentiment") as url:
        classes = InferenceClient(url, token="none").text_classification(TEXTS[0])
        assert InferenceClient(url, token="none").text_classification(TEXTS[0], top_k=1) == classes[:1]
    assert classes[0].label == str(model.predict(TEXTS[:1], "sentiment")[0])
    assert sum(each.score for each in classes) == pytest.approx(1)


def test_a_long_text_is_cut_from_either_side_and_says_so(runs, urls):
    url, model = f"{urls['sbert']}/embed", sloth.load(runs["sbert"])
    response = requests.post(url, json={"inputs": [LONG, "half an emoji \ud83d"]})
    assert response.headers["X-Truncated"] == "1"
    np.testing.assert_allclose(response.json()[0], model.encode([LONG], normalize=True)[0], atol=1e-4)
    first, second = post(url, inputs=[LONG, f"Another start. {LONG}"], truncation_direction="left")
    assert first == pytest.approx(second, abs=1e-5)


@pytest.mark.parametrize(
    ("model", "path", "body", "status", "words"),
    [
        ("cross", "/predict", b"{oops", 400, "not valid JSON"),
        ("cross", "/predict", b"\xff\xfe\xfa", 400, "not valid JSON"),
        ("cross", "/predict", b"[" * 15_000, 400, "not valid JSON"),
        ("cross", "/predict", [], 422, "JSON object"),
        ("cross", "/predict", {}, 422, "`inputs` is missing"),
        ("cross", "/predict", {"inputs": 3}, 422, "`inputs` must be a text"),
        ("cross", "/predict", {"inputs": []}, 400, "no text"),
        ("cross", "/predict", {"inputs": [["a"], []]}, 400, "no text at index 1"),
        ("cross", "/predict", {"inputs": "a"}, 422, '"task": "NAME" in the request'),
        ("cross", "/predict", {"inputs": "a", "task": "sentimint"}, 422, "Did you mean sentiment"),
        ("cross", "/predict", {"inputs": ["a", "b"], "task": "sentiment"}, 422, "reads single texts"),
        ("cross", "/rerank", {"query": "a", "texts": ["b"], "task": "sentiment"}, 424, "gives a pair"),
        ("cross", "/embed", {"inputs": "a"}, 424, "siamese"),
        ("cross", "/nowhere", {}, 404, "POST to /predict"),
        ("sbert", "/embed", {"inputs": "a", "dimensions": 33}, 422, "at most 32"),
        ("sbert", "/embed", {"inputs": "a", "prompt_name": "x"}, 422, "no prompt named x"),
        ("sbert", "/embed", {"inputs": LONG, "truncate": False}, 413, "the model reads 128"),
        ("sbert", "/embed", {"inputs": ["a"] * 51}, 413, "--max-rows"),
        ("sbert", "/embed", {"inputs": "a" * 20_000}, 413, "--max-body-bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_its_cause(urls, model, path, body, status, words):
    response = requests.post(urls[model] + path, data=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == status and words in response.json()["error"]
    assert response.json()["error_type"] in ("Validation", "Backend")


def test_a_large_body_is_refused_before_it_is_sent(urls):
    connection = http.client.HTTPConnection(urls["sbert"].removeprefix("http://"), timeout=20)
    connection.request("POST", "/embed", headers={"Content-Length": str(10**10)})
    assert connection.getresponse().status == 413
    assert requests.post(f"{urls['sbert']}/embed", data=iter([b" " * 9000] * 3)).status_code == 413


def test_waiting_requests_share_a_batch_and_a_bad_one_fails_alone(runs, capsys):
    with held(runs["cross"]) as (url, go, seen, ask):
        asked = [ask("first")]
        until(lambda: seen)
        asked += map(ask, ["good", "boom", "fine"])
        until(lambda: metric(url, "sloth_queue_requests") == 4)
        go.set()
        assert [each.result().status_code for each in asked] == [200, 200, 500, 200]
    assert seen[:2] == [1, 3] and '"boom"' not in capsys.readouterr().err.replace('RuntimeError("boom")', "")


def test_a_full_queue_refuses_stays_healthy_and_drops_abandoned_work(runs):
    with held(runs["cross"], limits=Limits(max_queue=2)) as (url, go, seen, ask):
        first = ask("first")
        until(lambda: seen)
        leaving = http.client.HTTPConnection(url.removeprefix("http://"))
        leaving.request("POST", "/predict", json.dumps({"inputs": [["a"], ["b"], ["c"]]}))
        until(lambda: metric(url, "sloth_queue_requests") == 2)
        refused = ask("third").result()
        assert (refused.status_code, refused.json()["error_type"]) == (429, "Overloaded")
        assert requests.get(f"{url}/health").status_code == 200
        leaving.close()
        until(lambda: metric(url, "sloth_queue_requests") == 1)
        go.set()
        assert first.result().status_code == ask("again").result().status_code == 200
    assert seen == [1, 1]


def test_a_key_guards_all_but_health(runs):
    with serving(sloth.load(runs["sbert"]), key="secret") as url:
        assert requests.get(f"{url}/health").status_code == 200
        for path in ("/info", "/metrics", "/openapi.json"):
            tried = [{}, {"Authorization": "Bearer sécret"}, {"Authorization": "Bearer secret"}]
            assert [requests.get(url + path, headers=each).status_code for each in tried] == [401, 401, 200]
        with pytest.raises(openai.AuthenticationError):
            openai.OpenAI(base_url=f"{url}/v1", api_key="wrong").embeddings.create(model="any", input="a")
    assert "SLOTH_API_KEY" in exposure("0.0.0.0", None)
    assert exposure("0.0.0.0", "secret") is exposure("::1", None) is None


def test_a_post_to_health_takes_no_place_in_the_queue(runs):
    with (
        serving(sloth.load(runs["sbert"]), limits=Limits(max_queue=1), key="secret") as url,
        closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=20)) as stalled,
    ):
        stalled.request("POST", "/health", b"{", {"Content-Length": "100"})
        assert requests.get(f"{url}/health").status_code == 200
        headers = {"Authorization": "Bearer secret"}
        assert requests.post(f"{url}/embed", json={"inputs": "a"}, headers=headers).status_code == 200
        assert stalled.getresponse().status == 405


def test_the_openapi_file_describes_the_routes(urls):
    paths = requests.get(f"{urls['cross']}/openapi.json").json()["paths"]
    schema = paths["/rerank"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert schema["required"] == ["query", "texts"] and "429" in paths["/v1/embeddings"]["post"]["responses"]


@pytest.mark.slow
def test_sigterm_finishes_the_request_in_flight(runs):
    process = start(sys.executable, "-m", "sloth", "serve", runs["sbert"], "--port", 0)
    try:
        url = process.stdout.readline().split()[-1]
        body = json.dumps({"inputs": "a private text"}).encode()
        connection = http.client.HTTPConnection(url.removeprefix("http://"))
        connection.request("POST", "/embed", body[:5], {"Content-Length": str(len(body))})
        until(lambda: metric(url, "sloth_queue_requests") == 1)
        process.send_signal(signal.SIGTERM)
        time.sleep(0.5)
        connection.send(body[5:])
        assert url.startswith("http://127.0.0.1:") and len(json.load(connection.getresponse())[0]) == 32
        assert process.wait(60) == 0 and "private" not in process.stdout.read()
    finally:
        process.kill()


def test_cohere_gets_scores_from_0_to_1_where_cosines_are_negative(tiny_bert, monkeypatch):
    model = sloth.load(tiny_bert)
    vectors = np.array([[1, 0], [-1, 0], [0, 1], [-3, 4]], dtype=np.float32)  # the query comes first
    monkeypatch.setattr(loaded_models(model).only, "pool", lambda sequences, remember: vectors)
    with serving(model) as url:
        results = post(f"{url}/v2/rerank", query="a", documents=["b", "c", "d"])["results"]
    assert [result["index"] for result in results] == [1, 2, 0]
    assert [result["relevance_score"] for result in results] == pytest.approx([0.5, 0.2, 0])
