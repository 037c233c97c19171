"""The ONNX Runtime graph against torch, which the parity tests hold to Transformers."""

import pytest
import torch
from families import write_checkpoint
from search_data import FAQ

from sloth.lightning import build
from sloth.models.store.saved import SavedModel
from sloth.models.torch_network import pooled_vectors

ROWS = [*FAQ, ("", ""), ("a", "long " * 500)]


def saved(small, tmp_path, **keys):
    encoder = build(**small | keys)[0].encoder.eval()
    return SavedModel.of(encoder, tmp_path, "tiny"), encoder.tokenizer.tokenize(ROWS)


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("pooling", ["mean", "max", "cls", "pooler"])
@pytest.mark.parametrize("backbone", ["tiny_bert", "tiny_roberta"])
def test_the_graph_gives_torch_s_vectors(small, backbone, pooling, tmp_path, request, two_threads):
    model, rows = saved(
        small, tmp_path, backbone=request.getfixturevalue(backbone), **{"head.pooling": pooling}
    )
    expected = pooled_vectors(model.encoder, "similarity", rows).numpy()
    for count in (1, len(rows)):
        torch.testing.assert_close(model.pool(rows[:count], False), expected[:count], atol=2e-5, rtol=0)


@pytest.mark.parametrize("family", [None, "modernbert", "mpnet"])
def test_int8_is_close_for_any_backbone(small, family, tmp_path, two_threads):
    backbone = write_checkpoint(tmp_path, small["backbone"], family) if family else small["backbone"]
    model, rows = saved(small, tmp_path, backbone=backbone)
    exact = pooled_vectors(model.encoder, "similarity", rows)
    rounded = torch.from_numpy(
        SavedModel.from_encoder(model.encoder, tmp_path, model.spec, "int8").pool(rows)
    )
    assert 0 < (rounded - exact).norm() < 0.03 * exact.norm()
