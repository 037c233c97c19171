"""The first minutes on a GPU, which may have no network: the check, the benchmark and the docs' tables.

python experiments/gpu.py --pack --python 3.12   where there is a network; then copy the checkout over
python experiments/gpu.py [-o FOLDER]            on the GPU's machine

That machine needs torch, NumPy, SciPy, scikit-learn and Matplotlib. The pack has all else, in the versions
that are installed here, and the benchmark's data. The backbones are random, so no weights travel.
"""

import argparse
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).parent
PACK = HERE.parent / "gpu-pack.tar.xz"
# Most GPU images have these, and with them the pack would be more than twice as large.
EXPECTED = {"torch", "numpy", "scipy", "scikit-learn", "matplotlib"}
# Neither script needs these. Nor do they need peft, but Transformers imports whichever version it finds.
UNUSED = {"faiss-cpu", "hf-xet", "onnx", "pandas", "pyarrow", "python-calamine", "wandb", "xlsxwriter"}
PEERS = ["accelerate", "sentence-transformers"]
WITHOUT_A_WHEEL = "antlr4-python3-runtime"  # Hydra's parser, which is pure Python
DATASETS = ("sts", "cfimdb")
GPU_WORKLOADS = ["train", "train-minilm", "train-cfimdb", "predict"]
CPU_WORKLOADS = ["rehearse-train", "rehearse-predict"]
THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def canonical(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def needed(names: list[str], has: set[str]) -> set[str]:
    """Find these packages and all that they require, as installed here, but for what the machine `has`."""
    from packaging.requirements import Requirement

    found = set()
    waiting = list(names)
    while waiting:
        name = canonical(waiting.pop())
        if name in found or name in has:
            continue
        found.add(name)
        for requirement in map(Requirement, metadata.requires(name) or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                waiting.append(requirement.name)
    return found


def install(names: set[str], folder: Path, *options: str) -> None:
    pinned = [f"{name}=={metadata.version(name)}" for name in sorted(names)]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", folder, *options, *pinned], check=True)


def pack(python: str, has: set[str]) -> None:
    """Write the packages and the data into one archive, in which they take far less room than as wheels."""
    from sloth.data.datasets.catalog import SOURCES, data_dir, load_named

    names = needed(["sloth-nlp", *PEERS], has | UNUSED) - {"sloth-nlp", WITHOUT_A_WHEEL}
    with tempfile.TemporaryDirectory() as scratch:
        packages = Path(scratch)
        install(names, packages, "--only-binary=:all:", "--python-version", python)
        install({WITHOUT_A_WHEEL}, packages)
        for dataset in DATASETS:
            load_named(dataset)  # which downloads it

        with tarfile.open(PACK, "w:xz", preset=2, dereference=True) as archive:
            archive.add(packages, f"python{python}")
            for dataset in DATASETS:
                folder = SOURCES[dataset].folder
                archive.add(data_dir() / folder, f"data/{folder}")
    print(f"{PACK} has {PACK.stat().st_size / 2**20:.0f} MiB.")


def unpack(folder: Path) -> dict[str, str]:
    """Extract the pack, and return the environment variables with which Python finds what was in it."""
    with tarfile.open(PACK) as archive:
        archive.extractall(folder, filter="data")
    packages = folder / f"python{THIS_PYTHON}"
    if not packages.is_dir():
        sys.exit(f"error: {PACK.name} is for another Python. Make it with --pack --python {THIS_PYTHON}.")

    installed = metadata.distributions(path=[str(packages), *sys.path])
    missing = sorted(EXPECTED - {canonical(each.name or "") for each in installed})
    if missing:
        names = " ".join(missing)
        sys.exit(f"error: this machine lacks {names}. Make the pack with --pack --add {names}.")
    return {
        "PYTHONPATH": str(packages),
        "SLOTH_DATA_DIR": str(folder / "data"),
        "HF_HUB_OFFLINE": "1",
        "USE_HUB_KERNELS": "0",  # Transformers would download some, and fails if it cannot
    }


def run(output: Path, on_a_cpu: bool, only: str | None) -> bool:
    """Run the check and the benchmark, each even if the other fails. Return whether both succeeded."""
    check = ["gpu_check.py", "-o", output / "gpu-check.json"]
    bench = ["bench", *GPU_WORKLOADS, "--repeats", "1", "-o", output / "bench-cuda.json"]
    if on_a_cpu:
        check = ["gpu_check.py", "--cpu"]
        bench = ["bench", *CPU_WORKLOADS, "--repeats", "1", "-o", output / "rehearsal.json"]
    commands = {"check": check, "bench": bench}
    if only:
        commands = {only: commands[only]}

    with tempfile.TemporaryDirectory() as scratch:
        environment = dict(os.environ)
        if PACK.is_file():
            environment |= unpack(Path(scratch))
        paths = [str(HERE.parent / "src"), environment.get("PYTHONPATH"), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        if on_a_cpu:
            environment["CUDA_VISIBLE_DEVICES"] = ""

        has_succeeded = True
        for script, *arguments in commands.values():
            if subprocess.run([sys.executable, HERE / script, *arguments], env=environment).returncode:
                has_succeeded = False
        if output == HERE / "results":
            subprocess.run([sys.executable, HERE / "tables.py"], env=environment, check=True)
    return has_succeeded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pack", action="store_true", help=f"write {PACK.name} for an offline machine")
    parser.add_argument("--python", default=THIS_PYTHON, help="with --pack, the version of Python there")
    parser.add_argument(
        "--add", nargs="+", default=[], choices=sorted(EXPECTED), help="with --pack, what that machine lacks"
    )
    parser.add_argument("--cpu", action="store_true", help="rehearse without a GPU, and keep no results")
    parser.add_argument("--only", choices=["check", "bench"], help="run one of the two parts")
    parser.add_argument("-o", "--output", type=Path, default=HERE / "results")
    arguments = parser.parse_args()
    if arguments.pack:
        pack(arguments.python, EXPECTED - set(arguments.add))
        return

    import torch

    if not (arguments.cpu or torch.cuda.is_available()):
        sys.exit("error: torch sees no CUDA GPU. With --cpu, this rehearses what needs none.")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch) if arguments.cpu else arguments.output
        if not run(output, arguments.cpu, arguments.only):
            sys.exit(1)


if __name__ == "__main__":
    main()
