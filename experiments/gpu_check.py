"""`make gpu-check`: checks the GPU paths on a random BERT and the sample data. Needs no network."""

import gc
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from random_backbone import write_random_backbone
from rich.table import Table

import sloth
from sloth.console import stderr, stdout
from sloth.datasets.catalog import load_named
from sloth.losses import Step
from sloth.losses.adversarial import Adversarial
from sloth.runs.reading import Run
from sloth.store.saved import SavedModel

Result = tuple[str, bool]  # what was measured, and whether it passes


def keys(run: Path) -> dict[str, Any]:
    return {
        "backbone.name": run.parent / "backbone",
        "output_dir": run,
        "reg": "smart",
        "trainer.accelerator": "gpu",
        "trainer.max_steps": 300,
        "trainer.check_val_every_n_epoch": 3,
        "wandb.mode": "disabled",
    }


def check_training(run: Path, more: dict[str, Any]) -> Result:
    sloth.fit(**keys(run) | more)
    losses = [loss for _, loss in Run.read(run).history["loss/total"]]
    first, last = fmean(losses[:3]), fmean(losses[-3:])
    return f"loss {first:.2f} to {last:.2f} (must fall by a third)", last < first * 2 / 3


def similarity_step(run: Path, device: str) -> Step:
    encoder = SavedModel.read(run).encoder.to(device)
    examples = load_named("similarity").dev
    assert examples is not None and examples.labels is not None
    targets = encoder.tasks["similarity"].targets(examples.labels)
    batch = encoder.pack("similarity", encoder.tokenizer.tokenize(examples.texts), targets=targets)
    return Step.run(encoder, batch.to(encoder.device))


def check_outputs(run: Path) -> Result:
    pairs = load_named("similarity").train.texts
    cpu, gpu = (
        torch.tensor(sloth.load(run, device=name).predict(pairs, "similarity")) for name in ("cpu", "cuda")
    )
    gap = (cpu - gpu).abs().max().item()
    return f"largest gap {gap:.1e} (at most 1e-4)", gap <= 1e-4


def check_gradients(run: Path, precision: torch.dtype, limit: float) -> Result:
    gradients = []
    for device in ("cpu", "cuda"):
        with torch.autocast("cuda", precision, enabled=precision != torch.float32):
            step = similarity_step(run, device)
        step.task_loss(step.outputs).backward()
        gradients.append(
            torch.cat([each.grad.flatten().cpu() for each in step.encoder.backbone.layers.parameters()])
        )
    gap = ((gradients[0] - gradients[1]).norm() / gradients[0].norm()).item()
    return f"relative gap {gap:.1e} (at most {limit:g})", gap <= limit


def check_ascent(run: Path, precision: torch.dtype) -> Result:
    directions = []
    for is_mixed in (False, True):
        with torch.autocast("cuda", precision, enabled=is_mixed):
            term = Adversarial(epsilon=1e-5, sigma=1e-5, eta=1e-3)
            directions.append(term.perturbation(similarity_step(run, "cuda")).flatten())
    cosine = torch.cosine_similarity(*directions, dim=0).item()
    return f"cosine {cosine:.3f} (above 0.8)", cosine > 0.8


def check_resume(whole: Path, resumed: Path) -> Result:
    exact = {"trainer.deterministic": True, "checkpoint.every_n_steps": 25}
    overrides = [f"{key}={value}" for key, value in (keys(resumed) | exact).items()]
    process = subprocess.Popen([sys.executable, "-m", "sloth.train", *overrides], stderr=subprocess.DEVNULL)
    while process.poll() is None and not (resumed / "checkpoints" / "previous.ckpt").exists():
        time.sleep(0.02)
    process.kill()
    process.wait()
    was_cut = Run.read(resumed).status == "running"
    sloth.fit(**keys(whole) | exact)
    sloth.fit(**keys(resumed) | exact, resume=True)
    torch.use_deterministic_algorithms(False)
    ours, theirs = (torch.load(run / "checkpoints" / "last.ckpt")["state_dict"] for run in (whole, resumed))
    gap = max((ours[name] - theirs[name]).abs().max().item() for name in ours)
    return f"largest weight gap {gap:.1e} (must be 0)", was_cut and gap == 0


def check_out_of_memory(run: Path) -> Result:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(
        (torch.cuda.memory_reserved() + 1e8) / torch.cuda.mem_get_info()[1]
    )
    try:
        sloth.fit(**keys(run), batch_size=216)
    except sloth.SlothError as error:
        return str(error)[:50], "batch_size" in str(error)
    return "memory did not run out", False


def checks(root: Path) -> Iterator[tuple[str, Callable[[], Result]]]:
    for model, precision in [("cross", "bf16-mixed"), ("sbert", "16-mixed")]:
        run, more = root / model, {"model": model, "trainer.precision": precision}
        yield f"{model}, SMART, {precision}", partial(check_training, run, more)
        yield f"{model}, GPU against CPU: outputs", partial(check_outputs, run)
        yield f"{model}, GPU against CPU: gradients", partial(check_gradients, run, torch.float32, 1e-4)
    run = root / "cross"
    yield "bf16 against CPU fp32: gradients", partial(check_gradients, run, torch.bfloat16, 0.05)
    yield "ascent direction, bf16 against fp32", partial(check_ascent, run, torch.bfloat16)
    yield "ascent direction, fp16 against fp32", partial(check_ascent, run, torch.float16)
    yield "SIGKILL and resume, with SMART", partial(check_resume, root / "whole", root / "resumed")
    devices = min(torch.cuda.device_count(), 2)
    ddp = {"trainer.devices": devices, "trainer.strategy": "ddp", "backbone.activation_checkpointing": True}
    yield (
        f"DDP on {devices} GPU, SMART and MNRL",
        partial(check_training, root / "ddp", ddp | {"aux": "mnrl"}),
    )
    yield "out of memory gives advice", partial(check_out_of_memory, root / "memory")


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("error: torch sees no CUDA GPU, so there is nothing to check. `make test` covers the CPU.")
    os.environ |= {"HF_HUB_OFFLINE": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}  # the second, for exact sums
    stderr.quiet = True
    started = time.perf_counter()
    table = Table(
        "check", "measured", "result", title=f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    )
    passed = []
    with tempfile.TemporaryDirectory() as scratch:
        write_random_backbone(Path(scratch) / "backbone", hidden=256, layers=4)
        for name, check in checks(Path(scratch)):
            try:
                measured, is_good = check()
            except Exception as error:  # a failed check must not hide the others
                traceback.print_exc()
                measured, is_good = f"{type(error).__name__}: {error}"[:200], False
            print(f"{time.perf_counter() - started:4.0f} s  {name}: {measured}", file=sys.stderr)
            table.add_row(name, measured, "ok" if is_good else "FAILED")
            passed.append(is_good)
    stdout.print(table)
    stdout.print(f"{sum(passed)} of {len(passed)} checks passed in {time.perf_counter() - started:.0f} s.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
