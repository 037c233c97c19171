"""The first ten minutes on a GPU, which may have no network: the check, the benchmark and the docs' tables.

python experiments/gpu.py --pack [--has FREEZE] [--python 3.12]   where there is a network
python experiments/gpu.py [-o FOLDER]                             on the GPU's machine, which needs torch
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent
WHEELS = HERE.parent / "wheels"
PEERS = ["accelerate", "sentence-transformers"]
# Neither script needs these.
UNUSED = {"faiss-cpu", "pandas", "peft", "pyarrow", "python-calamine", "wandb", "xlsxwriter"}
TABLES = ("gpu-check", "bench-cuda")


def canonical(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def needed(names: list[str], has: set[str]) -> set[str]:
    """These and all that they require in turn, as installed here, but for what the machine `has`."""
    from packaging.requirements import Requirement

    found, waiting = set(), list(names)
    while waiting:
        if (name := canonical(waiting.pop())) not in found | has:
            found.add(name)
            requirements = map(Requirement, metadata.requires(name) or ())
            waiting += [
                each.name for each in requirements if not each.marker or each.marker.evaluate({"extra": ""})
            ]
    return found


def pack(freeze: Path | None, python: str) -> None:
    has = (
        needed(["torch", "numpy"], set())
        | UNUSED
        | set(map(canonical, freeze.read_text().split() if freeze else ()))
    )
    names = needed(["sloth-nlp", *PEERS], has) - {"sloth-nlp", "antlr4-python3-runtime"}
    shutil.rmtree(WHEELS, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    pinned = (f"{name}=={metadata.version(name)}" for name in sorted(names))
    subprocess.run(
        [
            *pip,
            "download",
            "--no-deps",
            "--only-binary=:all:",
            "--python-version",
            python,
            "-d",
            WHEELS,
            *pinned,
        ],
        check=True,
    )
    parser = f"antlr4-python3-runtime=={metadata.version('antlr4-python3-runtime')}"  # Hydra's has no wheel
    subprocess.run([*pip, "wheel", "--no-deps", "-w", WHEELS, parser, HERE.parent], check=True)
    print(f"{WHEELS} has {sum(file.stat().st_size for file in WHEELS.iterdir()) / 2**20:.0f} MiB.")


def run(output: Path) -> int:
    with tempfile.TemporaryDirectory() as packages:
        if wheels := sorted(WHEELS.glob("*.whl")):
            install = [
                sys.executable,
                "-m",
                "pip",
                "install",
                "--quiet",
                "--no-index",
                "--no-deps",
                "--target",
                packages,
            ]
            subprocess.run([*install, *wheels], check=True)
        paths = [str(HERE.parent / "src"), packages, *filter(None, [os.environ.get("PYTHONPATH")])]
        check, bench = (output / f"{name}.json" for name in TABLES)
        commands = [
            ["gpu_check.py", "-o", check],
            ["bench", "train", "train-cfimdb", "predict", "--repeats", "1", "-o", bench],
        ]
        environment, failures = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}, 0
        for script, *words in commands:
            failures += bool(
                subprocess.run([sys.executable, HERE / script, *words], env=environment).returncode
            )
            if not check.is_file():  # there is no GPU
                return 1
        if output == HERE / "results":
            subprocess.run([sys.executable, HERE / "tables.py"], env=environment, check=True)
    return failures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pack", action="store_true", help="download what that machine lacks to wheels/")
    parser.add_argument("--has", type=Path, metavar="FREEZE", help="the output of `pip freeze` there")
    parser.add_argument("--python", default="{}.{}".format(*sys.version_info), help="its version there")
    parser.add_argument("-o", "--output", type=Path, default=HERE / "results")
    arguments = parser.parse_args()
    sys.exit(pack(arguments.has, arguments.python) if arguments.pack else run(arguments.output))
