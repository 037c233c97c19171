"""Nothing outside sloth is imported on the word of a folder or a checkpoint."""

import json
import shutil
import sys

import pytest
import torch
from helpers import checkpoint, command, metrics

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError
from sloth.lightning import SbertModule

FILE = SAMPLE_DIR / "paraphrase-dev.csv"


@pytest.fixture(scope="module")
def trained(train):
    return train("head._target_=own_parts.GatedHead", "model=sbert", "reg=rdrop", "dataset.limit=8")


@pytest.fixture
def foreign(trained, tmp_path, monkeypatch):
    """The same run, with its head in a module that this process has not imported."""
    (tmp_path / "stranger.py").write_text(
        "from own_parts import GatedHead\nfrom sloth.losses.rdrop import RDrop"
    )
    monkeypatch.syspath_prepend(tmp_path)
    run = shutil.copytree(trained, tmp_path / "run")
    name_head(run, "stranger.GatedHead")
    yield run
    sys.modules.pop("stranger", None)


def name_head(run, target):
    manifest = json.loads((path := run / "model" / "model.json").read_text())
    manifest["head"]["_target_"] = target
    path.write_text(json.dumps(manifest))


def test_load(foreign):
    with pytest.raises(SlothError, match=r"stranger\.GatedHead.*trust_code=True"):
        sloth.load(foreign)
    assert "stranger" not in sys.modules
    trusted = sloth.load(foreign, trust_code=True).predict(["A film."], "sentiment")
    assert sloth.load(foreign).predict(["A film."], "sentiment") == trusted  # it is imported by now


@pytest.mark.parametrize(
    "words",
    [
        "predict RUN FILE --task paraphrase",
        "evaluate RUN FILE --task paraphrase",
        "search RUN FILE --task paraphrase --text text1 --query film",
        "inspect FILE --model RUN",
        "export RUN --task paraphrase --format transformers -o OUT",
        "duplicates RUN FILE --text text1",
        "mine RUN FILE",
        "serve RUN --task none",
    ],
    ids=lambda words: words.split()[0],
)
def test_a_command(foreign, words, tmp_path):
    places = {"RUN": foreign, "FILE": FILE, "OUT": tmp_path / "out"}
    words = [places.get(word, word) for word in words.split()]
    with pytest.raises(SlothError, match="pass --trust-code"):
        command(*words)
    assert "stranger" not in sys.modules
    try:
        command(*words, "--trust-code")
    except SlothError as error:  # the file does not suit the one, and the other must not start
        assert words[0] in ("mine", "serve") and "trust" not in str(error)
    assert "stranger" in sys.modules


@pytest.mark.parametrize("keys", ["init_from=RUN", "aux=distill aux.distill.teacher=RUN"])
def test_training(train, foreign, keys):
    keys = keys.replace("RUN", str(foreign)).split()
    with pytest.raises(SlothError, match="trust"):
        train(*keys)
    assert "stranger" not in sys.modules
    assert metrics(train(*keys, "trust_code=true"))["status"] == "finished"


def test_a_head_that_the_user_names_needs_no_trust(train, foreign, capsys):
    train(f"init_from={foreign}", "model=sbert", "head._target_=stranger.GatedHead")
    assert "continuing with the head" in capsys.readouterr().err


def test_a_class_among_a_stored_terms_arguments_needs_trust_too(foreign):
    stored = checkpoint(foreign)
    stored["hyper_parameters"]["reg"]["rdrop"]["parts"] = [{"inner": {"_target_": "stranger.RDrop"}}]
    torch.save(stored, foreign / "nested.ckpt")
    with pytest.raises(SlothError, match=r"stranger\.RDrop.*trust_code=True"):
        SbertModule.load_from_checkpoint(foreign / "nested.ckpt")
    assert "stranger" not in sys.modules


@pytest.mark.parametrize("part", ["head", "term"])
def test_a_checkpoint_cannot_vouch_for_itself(foreign, part):
    stored = checkpoint(foreign)
    keys = stored["hyper_parameters"]
    if part == "head":
        keys["head"]["_target_"] = "stranger.GatedHead"
    else:
        keys["reg"]["rdrop"]["_target_"] = "stranger.RDrop"
    torch.save(stored, foreign / "plain.ckpt")
    keys |= {"trust_code": True, "_is_stored": False}
    torch.save(stored, foreign / "vouching.ckpt")
    for name in ("plain.ckpt", "vouching.ckpt"):
        with pytest.raises(SlothError, match="trust_code=True"):
            SbertModule.load_from_checkpoint(foreign / name)
    assert "stranger" not in sys.modules
    assert SbertModule.load_from_checkpoint(foreign / "plain.ckpt", trust_code=True).terms["rdrop"]


@pytest.mark.parametrize(
    "target", ["os.getcwd", "sloth.__main__.Head", "sloth.losses.rdrop.Step", "stranger:A"]
)
def test_only_an_imported_torch_module_passes(foreign, target):
    name_head(foreign, target)
    with pytest.raises(SlothError, match="would run code"):
        sloth.load(foreign)
    assert not {"stranger", "sloth.__main__"} & sys.modules.keys()
