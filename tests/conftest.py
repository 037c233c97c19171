import itertools
import os
import re
import string
from collections import Counter
from pathlib import Path

import pytest
import tokenizers
import torch

from sloth.config.composing import compose_settings
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError
from sloth.models.store.hub import locate
from sloth.training.run import Job
from sloth.training.worker import launch

pytest.register_assert_rewrite("helpers", "common_checks")
from helpers import absent  # noqa: E402

TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "initializer_range": 0.1,  # large enough for outputs to depend visibly on the text
}
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the tests expect a CPU's results. A GPU has `make gpu-check`
torch.set_num_threads(1)  # tiny models only wait for a second thread


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLOTH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("SLOTH_DATA_DIR", ""))
    if not (folder / "sts" / "sts-train.csv").is_file():
        absent("SLOTH_DATA_DIR does not hold the real data sets")
    return folder


@pytest.fixture(scope="session")
def hub():
    def fetch(name):
        try:
            return locate(name)
        except SlothError as error:
            absent(f"the model hub is out of reach: {error}")

    return fetch


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    from transformers import BertConfig, BertForPreTraining

    text = " ".join(file.read_text(encoding="utf-8") for file in sorted(SAMPLE_DIR.glob("*.csv"))).lower()
    words = [word for word, _ in Counter(re.findall("[a-z]{2,}", text)).most_common(2000)]
    characters = string.ascii_lowercase + string.digits
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *characters, *string.punctuation]
    vocabulary += [f"##{character}" for character in characters] + words
    folder = tmp_path_factory.mktemp("tiny-bert")
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(vocabulary), max_position_embeddings=128, **TINY)
    BertForPreTraining(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary))
    return folder


@pytest.fixture(scope="session")
def tiny_roberta(tmp_path_factory):
    from transformers import RobertaConfig, RobertaForMaskedLM

    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    vocabulary = special + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({token: at for at, token in enumerate(vocabulary)}, [])
    )
    tokenizer.add_special_tokens(special)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(
        ("</s>", 2), ("<s>", 0), add_prefix_space=False
    )
    folder = tmp_path_factory.mktemp("tiny-roberta")
    torch.manual_seed(0)
    config = RobertaConfig(vocab_size=len(vocabulary), max_position_embeddings=130, type_vocab_size=1, **TINY)
    RobertaForMaskedLM(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="session")
def quick(tiny_bert):
    """Overrides for a few exact steps on the sample."""
    return [
        f"backbone.name={tiny_bert}",
        "dataset.limit=24",
        "batch_size=8",
        "trainer.max_steps=4",
        "trainer.accelerator=cpu",
        "trainer.precision=32-true",
        "wandb.mode=disabled",
    ]


@pytest.fixture(scope="session")
def small(tiny_bert):
    """Arguments of `build` and `fit`, for two steps on each of the sample's tasks in an epoch."""
    return {"backbone": tiny_bert, "dataset.limit": 16, "batch_size": 8, "optim.lr": 2e-3}


@pytest.fixture(scope="session")
def train(quick, tmp_path_factory):
    """Train in this process and return the run folder. The report has tests of its own, and is left out."""
    root, numbers = tmp_path_factory.mktemp("runs"), itertools.count()

    def run(*overrides):
        settings = compose_settings([*quick, f"output_dir={root / str(next(numbers))}", *overrides])
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("sloth.training.results.write_report", lambda *_: None)
            launch(Job(settings))
        return Path(settings.output_dir)

    return run
