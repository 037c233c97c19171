"""Runs the sweeps of claims.yaml, and writes their comparisons to results/claims/. Finished runs are kept."""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

HERE = Path(__file__).parent
CLAIMS = yaml.safe_load((HERE / "claims.yaml").read_text(encoding="utf-8"))
RESULTS = HERE / "results" / "claims"
SLOTH = [sys.executable, "-m", "sloth"]
SHARED = "trainer.enable_checkpointing=false wandb.mode=disabled"

Command = list[str]


def sweeps_of(name: str) -> list[str]:
    """The sweeps with runs that a claim compares."""
    return [each for each in [*CLAIMS[name].get("with", []), name] if "runs" in CLAIMS[each]]


def chains(name: str, seed: int, root: Path) -> list[list[Command]]:
    """A sweep's commands for one seed, in lists that must each run in order."""
    sweep, folder = CLAIMS[name], root / name

    def command(line: str) -> Command:
        backbone = f"backbone={sweep.get('backbone', 'bert-tiny')}"
        precision = f"trainer.precision={sweep.get('precision', '32-true')}"
        words = f"{backbone} {precision} {SHARED} {sweep.get('common', '')} {line} seed={seed}".split()
        where = f"hydra.sweep.dir={folder}" if "-m" in words else "resume=true"
        return [*SLOTH, "train", *(word.format(dir=folder, seed=seed) for word in words), where]

    return [list(map(command, [runs] if isinstance(runs, str) else runs)) for runs in sweep["runs"]]


def run_chain(commands: list[Command]) -> None:
    for command in commands:
        subprocess.run(command, check=True)


def compare(name: str, root: Path) -> None:
    options = [*CLAIMS[name]["compare"].split(), "-o", str((RESULTS / f"{name}.json").resolve())]
    subprocess.run([*SLOTH, "compare", *sweeps_of(name), *options], check=True, cwd=root)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(CLAIMS), help=", ".join(CLAIMS))
    parser.add_argument("--seeds", type=int, help="in place of each sweep's own number")
    parser.add_argument("--jobs", type=int, default=1, help="commands to run at once, which share the cores")
    parser.add_argument("--root", type=Path, default=Path("runs/claims"), help="where the runs go")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(CLAIMS):
        parser.error(f"claims.yaml has no {', '.join(unknown)}. Choose from: {', '.join(CLAIMS)}")
    if arguments.jobs > 1:  # torch's threads wait for each other, so more of them than cores is ruinous
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // arguments.jobs)))

    work = [
        chain
        for sweep in dict.fromkeys(sweep for name in arguments.names for sweep in sweeps_of(name))
        for seed in range(arguments.seeds or CLAIMS[sweep].get("seeds", 3))
        for chain in chains(sweep, seed, arguments.root)
    ]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        list(pool.map(run_chain, work))
    for name in arguments.names:
        if "compare" in CLAIMS[name]:
            compare(name, arguments.root)


if __name__ == "__main__":
    main()
