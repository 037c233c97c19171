"""Runs the sweeps of claims.yaml, and writes their comparisons to results/claims/."""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

HERE = Path(__file__).parent
CLAIMS = yaml.safe_load((HERE / "claims.yaml").read_text(encoding="utf-8"))
RESULTS = HERE / "results" / "claims"
SLOTH = [sys.executable, "-m", "sloth"]
SHARED = "backbone=bert-tiny trainer.precision=32-true trainer.enable_checkpointing=false wandb.mode=disabled"


def chains(name: str, seed: int, root: Path) -> list[list[list[str]]]:
    """A claim's commands for one seed, in lists that must each run in order."""
    claim, folder = CLAIMS[name], root / name

    def command(line: str) -> list[str]:
        first, *rest = line.split()
        flags, rest = ([first], rest) if first == "-m" else ([], [first, *rest])
        words = [*flags, *SHARED.split(), *claim.get("common", "").split(), *rest, f"seed={seed}"]
        where = f"hydra.sweep.dir={folder}" if flags else "resume=true"
        return [*SLOTH, "train", *(word.format(dir=folder, seed=seed) for word in words), where]

    return [list(map(command, [runs] if isinstance(runs, str) else runs)) for runs in claim["runs"]]


def run_chain(commands: list[list[str]]) -> None:
    for command in commands:
        subprocess.run(command, check=True)


def compare(name: str, root: Path) -> None:
    baseline = [word for each in CLAIMS[name]["baseline"] for word in ("--baseline", each)]
    output = ["--json", "-o", str((RESULTS / f"{name}.json").resolve())]
    subprocess.run([*SLOTH, "compare", name, *baseline, *output], check=True, cwd=root)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(CLAIMS), help=", ".join(CLAIMS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1, help="commands to run at once")
    parser.add_argument("--root", type=Path, default=Path("runs/claims"), help="where the runs go")
    arguments = parser.parse_args()
    work = [
        chain
        for seed in range(arguments.seeds)
        for name in arguments.names
        for chain in chains(name, seed, arguments.root)
    ]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(run_chain, work))
    for name in arguments.names:
        compare(name, arguments.root)


if __name__ == "__main__":
    main()
