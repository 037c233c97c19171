"""`make gpu-check`: checks the GPU paths on random backbones and the sample data. Needs no network.

With `--cpu` it runs those checks that a CPU can.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import torch
from random_backbone import write_random_backbone
from rich.table import Table

import sloth
from sloth.console import stderr, stdout
from sloth.data.datasets.catalog import load_named
from sloth.files import write_json
from sloth.losses import Step
from sloth.losses.adversarial import Adversarial
from sloth.models.backbones import flash, replaying
from sloth.models.backbones.bert import Compiled, Layer
from sloth.models.backbones.cuda_graphs import Recording
from sloth.models.randomness import seeded
from sloth.models.store.saved import SavedModel
from sloth.reports.runs.reading import Run
from sloth.runtime.threads import thread_count

Result = tuple[str, bool]  # what was measured, and whether it passes
Check = Callable[[], Result]
FLASH_ATTEND = flash.flash_attend
GPU_BYTES_PER_PROCESS = 4 * 2**30
ON_A_CPU = "--cpu" in sys.argv
STEPS = 40 if ON_A_CPU else 300


def keys(run: Path) -> dict[str, Any]:
    return {
        "backbone.name": run.parent / "backbone",
        "output_dir": run,
        "reg": "smart",
        "trainer.accelerator": "cpu" if ON_A_CPU else "gpu",
        "trainer.max_steps": STEPS,
        "trainer.log_every_n_steps": STEPS // 20,
        "trainer.check_val_every_n_epoch": 99 if ON_A_CPU else 3,
        **({"optim.lr": 2e-3, "dataset.limit": 32} if ON_A_CPU else {}),
        "wandb.mode": "disabled",
    }


def check_training(run: Path, more: dict[str, Any], rows: list | None = None) -> Result:
    sloth.fit(rows, rows, **keys(run) | more)
    losses = [loss for _, loss in Run.read(run).history["loss/total"]]
    first, last = fmean(losses[:3]), fmean(losses[-3:])
    return f"loss {first:.2f} to {last:.2f} (must fall by a third)", last < first * 2 / 3


def check_flash(run: Path, more: dict[str, Any]) -> Result:
    """Train, and check that the steps were replayed from CUDA graphs, which need flash attention."""
    with counting_replays() as replays:
        measured, has_learnt = check_training(run, more)
    return f"{replays.call_count:,} replays; {measured}", has_learnt and replays.call_count >= STEPS


def counting_replays() -> Any:
    return mock.patch.object(Recording, "forward", autospec=True, side_effect=Recording.forward)


def check_compile(run: Path) -> Result:
    with mock.patch("sloth.models.devices.gains_from_compiling", return_value=True):  # also with --cpu
        measured, has_learnt = check_training(run, {"compile": True, "reg": "none"})
    compiled = Compiled(Layer.after_attention)
    return measured, has_learnt and compiled.chosen is not compiled.plain


def made_up_rows() -> dict[str, tuple[dict[str, Any], list]]:
    """For each further kind of run, its keys and its rows."""
    moods, pairs = load_named("sentiment").train, load_named("paraphrase").train
    texts = [(text, label) for (text,), label in zip(moods.texts, moods.labels or [], strict=True)]
    matches = [row for row, label in zip(pairs.texts, pairs.labels or [], strict=True) if label]
    tags = [(text, [label, "long" if len(text) > 50 else "short"]) for text, label in texts]
    return {
        "ranking": ({"dataset.kind": "ranking", "reg": "none"}, matches),
        "multi-label": ({"dataset.kind": "multilabel"}, tags),
        "windows": ({"long_texts": "windows", "max_length": 12}, texts),
    }


def similarity_step(run: Path, device: str) -> Step:
    encoder = SavedModel.load(run).encoder.to(device)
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
    exact = {"trainer.deterministic": True, "checkpoint.every_n_steps": STEPS // 10}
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


def check_replay(run: Path) -> Result:
    """Compare the gradients from CUDA graphs with the usual ones, over batches of several shapes."""
    encoder = SavedModel.load(run).encoder.to("cuda")
    rows = encoder.tokenizer.tokenize(load_named("similarity").train.texts)
    batches = [encoder.pack("similarity", rows[:size]).to(encoder.device) for size in (40, 3, 41, 90)]
    for layer in encoder.backbone.layers:
        layer.train()  # which allows a replay
    weights = list(encoder.backbone.layers.parameters()) + list(encoder.backbone.words.parameters())

    def gradient() -> torch.Tensor:
        with (
            torch.autocast("cuda", torch.bfloat16),
            mock.patch.object(flash, "flash_attend", without_dropout),
        ):
            loss = sum(encoder.pool(batch).sin().sum() for batch in batches)
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights)])

    gaps = []
    with mock.patch.object(torch.nn.functional, "dropout", lambda x, rate: x), counting_replays() as replays:
        for _ in range(2):
            replayed = gradient()
            with mock.patch.object(replaying, "is_small_gpu_batch", return_value=False):
                usual = gradient()
            gaps.append(((replayed - usual).norm() / usual.norm()).item())
            with torch.no_grad():  # the recordings must see an update
                for weight in weights:
                    weight.mul_(1.2)
    return f"relative gap {max(gaps):.1e} (at most 0.02)", max(gaps) <= 0.02 and replays.call_count > 0


def without_dropout(qkv: torch.Tensor, plan: Any, heads: int, _: float, window: int | None) -> torch.Tensor:
    return FLASH_ATTEND(qkv, plan, heads, 0.0, window)


def check_replayed_dropout(run: Path) -> Result:
    """Check that the seed decides a replay's dropout, also where its backward pass must repeat it."""
    encoder = SavedModel.load(run).encoder.to("cuda").train()
    rows = encoder.tokenizer.tokenize(load_named("similarity").train.texts[:32])
    batch = encoder.pack("similarity", rows).to(encoder.device)
    weight = encoder.backbone.layers[0].up.weight

    def loss_with(seed: int) -> torch.Tensor:
        with seeded(seed, encoder.device), torch.autocast("cuda", torch.bfloat16):
            return encoder.pool(batch).sin().sum()

    with counting_replays() as replays:
        losses = [loss_with(seed) for seed in (1, 2, 1)]
        fresh, other, repeated = (torch.autograd.grad(loss, weight)[0] for loss in reversed(losses))
    same_gap = ((repeated - fresh).norm() / fresh.norm()).item()
    other_gap = ((other - fresh).norm() / fresh.norm()).item()
    measured = (
        f"gradients differ by {same_gap:.1e} with one seed (at most 0.01), and {other_gap:.1e} with two"
    )
    return measured, same_gap <= 0.01 and other_gap > 0.03 and replays.call_count > 0


def check_groups(root: Path) -> list[dict[str, Check]]:
    """List the checks by name. Each group runs in a process of its own, and its checks in their order."""
    groups: list[dict[str, Check]] = [
        {"SIGKILL and resume, with SMART": partial(check_resume, root / "whole", root / "resumed")}
    ]
    for name, (more, rows) in made_up_rows().items():
        groups.append({name: partial(check_training, root / name, more | {"baselines": "none"}, rows)})

    devices = 2 if ON_A_CPU else min(torch.cuda.device_count(), 2)
    ddp = {"trainer.devices": devices, "trainer.strategy": "ddp", "aux": "mnrl"}
    recomputing = ddp | {"backbone.activation_checkpointing": True}
    name = f"DDP on {devices} of the devices, with SMART and MNRL"
    groups.append({f"{name}, recomputing activations": partial(check_training, root / "again", recomputing)})
    groups.append({"torch.compile": partial(check_compile, root / "compiled")})

    modern = {"backbone.name": root / "modernbert"}
    if ON_A_CPU:
        return [*groups, {"ModernBERT": partial(check_training, root / "modern", modern)}]

    groups.append({name: partial(check_training, root / "ddp", ddp)})
    groups.append(
        {
            "ModernBERT, flash attention and CUDA graphs": partial(check_flash, root / "modern", modern),
            "ModernBERT, CUDA graphs against none: gradients": partial(check_replay, root / "modern"),
        }
    )
    top_layers = {"backbone.top_layers": 2, "reg": "none"}
    groups.append({"top layers, on cached states": partial(check_flash, root / "top", top_layers)})

    run = root / "cross"
    groups.append(checks_of_model(root, "sbert", "16-mixed"))
    groups.append(
        checks_of_model(root, "cross", "bf16-mixed")
        | {
            "bf16 against CPU fp32: gradients": partial(check_gradients, run, torch.bfloat16, 0.05),
            "ascent direction, bf16 against fp32": partial(check_ascent, run, torch.bfloat16),
            "ascent direction, fp16 against fp32": partial(check_ascent, run, torch.float16),
            "CUDA graphs against none: gradients": partial(check_replay, run),
            "CUDA graphs: dropout": partial(check_replayed_dropout, run),
        }
    )
    groups.append({"out of memory gives advice": partial(check_out_of_memory, root / "memory")})
    return groups


def checks_of_model(root: Path, model: str, precision: str) -> dict[str, Check]:
    run = root / model
    more = {"model": model, "trainer.precision": precision}
    return {
        f"{model}, SMART, {precision}, flash attention and CUDA graphs": partial(check_flash, run, more),
        f"{model}, GPU against CPU: outputs": partial(check_outputs, run),
        f"{model}, GPU against CPU: gradients": partial(check_gradients, run, torch.float32, 1e-4),
    }


def run_group(checks: dict[str, Check]) -> list[dict[str, str]]:
    """Run some checks, and return a row of the table for each."""
    stderr.quiet = True
    rows = []
    for name, check in checks.items():
        started_at = time.perf_counter()
        try:
            measured, is_good = check()
        except Exception as error:  # a failed check must not hide the others
            traceback.print_exc()
            measured = f"{type(error).__name__}: {error}"[:200]
            is_good = False
        print(f"{time.perf_counter() - started_at:4.0f} s  {name}: {measured}", file=sys.stderr)
        rows.append({"check": name, "measured": measured, "result": "ok" if is_good else "FAILED"})
    return rows


def run_groups(groups: list[dict[str, Check]]) -> Iterator[list[dict[str, str]]]:
    """Run the groups, side by side on a GPU, where each one mostly waits for Python."""
    if ON_A_CPU:
        yield from map(run_group, groups)
        return
    gpu_has_room_for = torch.cuda.get_device_properties(0).total_memory // GPU_BYTES_PER_PROCESS
    workers = max(min(thread_count(), gpu_has_room_for), 1)
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(workers, max_tasks_per_child=1) as pool:
        yield from pool.map(run_group, groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("-o", "--output", type=Path, help="a file for the table, as JSON")
    output = parser.parse_args().output
    if not (ON_A_CPU or torch.cuda.is_available()):
        sys.exit("error: torch sees no CUDA GPU. With --cpu, this runs the checks that need none.")
    os.environ |= {"HF_HUB_OFFLINE": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}  # the second, for exact sums
    started_at = time.perf_counter()
    machine = f"{'CPU' if ON_A_CPU else torch.cuda.get_device_name()}, torch {torch.__version__}"

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        size = {"hidden": 64, "layers": 2} if ON_A_CPU else {"hidden": 256, "layers": 4}
        write_random_backbone(Path(scratch) / "backbone", **size)
        write_random_backbone(Path(scratch) / "modernbert", **size, family="modernbert")
        for group_rows in run_groups(check_groups(Path(scratch))):
            rows += group_rows
            if output:
                write_json(output, {"machine": machine, "rows": rows})

    table = Table("check", "measured", "result", title=machine)
    for row in rows:
        table.add_row(*row.values())
    stdout.print(table)
    passed = sum(row["result"] == "ok" for row in rows)
    stdout.print(f"{passed} of {len(rows)} checks passed in {time.perf_counter() - started_at:.0f} s.")
    sys.exit(passed < len(rows))


if __name__ == "__main__":
    main()
