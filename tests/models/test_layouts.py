import pytest
import torch

from sloth.models.store.pretrained import read_pretrained
from sloth.models.store.tokenizer_files import read_tokenizer
from sloth.runtime.layouts import JoinedPair, QueryDocument, Siamese, Single, make_layout
from sloth.runtime.spec import Pipeline
from sloth.runtime.task_spec import TaskSpec

TEXT = TaskSpec("text", "binary", ("text",), "label", (0, 1))
PAIR = TaskSpec("pair", "binary", ("a", "b"), "label", (0, 1), symmetric=True)
RANKING = TaskSpec("ranking", "ranking", ("query", "document"), "")


@pytest.fixture(scope="module")
def layout_of(tiny_bert):
    tokenizer = read_tokenizer(tiny_bert, 16)
    pipeline = Pipeline(prompts={"query": "q ", "document": "d "})
    spec = read_pretrained(tiny_bert).replace(both_orders=True, pipeline=pipeline)
    return lambda model, task: make_layout(spec.replace(model=model), task, tokenizer)


@pytest.mark.parametrize(
    ("model", "task", "kind", "expected"),
    [
        ("cross", TEXT, Single, [["a"]]),
        ("sbert", TEXT, Single, [["a"]]),
        ("cross", PAIR, JoinedPair, [["a", "b"], ["b", "a"]]),
        ("sbert", PAIR, Siamese, [["a"], ["b"], ["b"], ["a"]]),
        ("cross", RANKING, JoinedPair, [["a", "b"]]),
        ("sbert", RANKING, QueryDocument, [["q a"], ["d b"]]),
    ],
)
def test_what_the_backbone_reads_to_answer_a_row(layout_of, model, task, kind, expected):
    layout = layout_of(model, task)
    orders = layout.orders(layout.tokenize([("a", "b")[: len(task.text_columns)]]))
    decode = layout.tokenizer.backend.decode
    assert type(layout) is kind
    assert [[decode(text.tolist()) for text in each] for each in layout.sequences(orders)] == expected
    assert layout.mean_over_orders(torch.arange(len(orders)).float()).tolist() == [(len(orders) - 1) / 2]


def test_a_query_is_packed_once_for_all_its_documents(layout_of):
    layout = layout_of("sbert", RANKING)
    sequences, shared = layout.to_pack(layout.tokenize([("a", "b"), ("a", "c"), ("e", "b")]))
    assert (len(sequences), shared.tolist()) == (4, [0, 1, 0, 2, 3, 1])
