"""A fit, a prediction and an export, with the lowest version of each dependency that sloth admits."""

import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from helpers import run
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent

SESSION = """
import sys

import numpy as np
import pandas as pd

import sloth
from sloth.cli.app import app
from sloth.sklearn import SlothClassifier

backbone = sys.argv[1]
texts = [f"the {word} film number {number}" for number in range(60) for word in ("good", "bad")]
table = pd.DataFrame({"text": texts, "label": ["good", "bad"] * 60})
table.to_parquet("train.parquet")

keys = {"backbone": backbone, "trainer.max_steps": 4, "wandb.mode": "disabled"}
blend = sloth.fit("train.parquet", **keys, reg="smart", baselines="blend", output_dir="blend")
assert blend.predict(texts[:2]) == ["good", "bad"]

keys["backbone.lora.rank"] = 2
sloth.fit("train.parquet", **keys, model="sbert", baselines="none", output_dir="lora")
assert len(sloth.load("lora").search("a good film", texts, k=3, hybrid=True)) == 3

for words in ("predict blend train.parquet -o answers.xlsx", "export blend --format onnx -o export"):
    app(words.split(), standalone_mode=False)
sys.path.append("export")
import sloth_runtime

exported = sloth_runtime.load("export").predict_proba(texts)
np.testing.assert_allclose(exported, blend.predict_proba(texts), atol=1e-4)

classifier = SlothClassifier(backbone=backbone, max_epochs=1).fit(table["text"], table["label"])
assert classifier.predict_proba(table["text"]).shape == (120, 2)
"""


def lowest_versions():
    """Return a pin for each dependency but torch, whose other builds are gigabytes of CUDA."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = []
    for line in [*project["dependencies"], *project["optional-dependencies"]["onnx"]]:
        requirement = Requirement(line)
        (lowest,) = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        if requirement.name != "torch" and (not requirement.marker or requirement.marker.evaluate()):
            pins.append(f"{requirement.name}=={lowest}")
    return pins


@pytest.mark.slow
def test_the_lowest_versions_work(tiny_bert, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv" / "bin" / "python"
    # What is installed here comes first on the path. Torch and sloth itself are borrowed.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    (site / "borrowed.pth").write_text(f"{ROOT / 'src'}\n{sysconfig.get_path('purelib')}\n")
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", *lowest_versions())

    run(python, "-c", SESSION, tiny_bert, cwd=tmp_path)
