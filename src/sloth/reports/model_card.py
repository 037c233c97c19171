"""The model card: what a model was trained on, how it scored, and where those scores stop holding."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import yaml

from sloth.data.datasets.catalog import SAMPLE_TASKS
from sloth.data.labels.kinds import LabelKind, make_label_kind
from sloth.data.labels.kinds.classification import BinaryLabels
from sloth.data.scores import Scores, distinct_figures
from sloth.data.tables import count_of
from sloth.files import write_text
from sloth.models.backbones.architecture import STATIC
from sloth.models.spec import ModelSpec
from sloth.models.store.filenames import CARD
from sloth.models.store.hub import without_static
from sloth.models.store.spec import read_spec
from sloth.reports.runs.reading import Run
from sloth.reports.wording import against_untouched, beside_baselines, metric_name, one_line
from sloth.runtime.calibration import Calibration
from sloth.runtime.task_spec import TaskSpec

PRETRAINED_ON_QUORA = re.compile("all-(MiniLM-L|mpnet-base)")  # sentence-transformers' general models


def write_card(run_folder: Path, language: str | None = None) -> None:
    run, saved = Run.read(run_folder), read_spec(run_folder / "model")
    blocks = [
        f"---\n{yaml.safe_dump(_front_matter(run, saved, language), allow_unicode=True, sort_keys=False)}---",
        *_introduction(saved),
        "## Data and training",
        _bullets(_training(run)),
        *(block for spec in saved.tasks for block in _task(run, saved, spec)),
        "## Limits",
        _bullets(_limits(run, saved)),
    ]
    write_text(run_folder / "model" / CARD, "\n\n".join(blocks) + "\n")


def code(value: object) -> str:
    """A code span: in one, Markdown reads nothing of a user's text as a link, a tag or a style."""
    text = one_line(str(value))
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _front_matter(run: Run, saved: ModelSpec, language: str | None) -> dict[str, object]:
    """What the Hugging Face hub indexes a model by."""
    dataset, base = run.config["dataset"], without_static(saved.backbone)
    on_the_hub = dataset["path"] if dataset["name"] == "hub" and _is_hub_id(dataset["path"]) else None
    results = [
        {
            "task": {"type": _hubs_task(saved, spec)},
            "dataset": {"name": spec.name, "type": on_the_hub or dataset["name"], "split": "validation"},
            "metrics": [
                {"type": name, "value": round(value, 4)}
                for name, value in distinct_figures(scores).items()
                if value is not None and "threshold" not in name
            ],
        }
        for spec in saved.tasks
        if (scores := run.metrics.get("dev", {}).get(spec.name))
    ]
    found = {
        "library_name": "sloth",
        "pipeline_tag": _hubs_task(saved, saved.tasks[0]),
        "language": language and [language],
        "base_model": base if _is_hub_id(base) else None,
        "datasets": on_the_hub and [on_the_hub],
        "metrics": list(dict.fromkeys(map(run.main_metric, run.tasks))),
        "model-index": results and [{"name": "sloth model", "results": results}],
    }
    return {key: value for key, value in found.items() if value}


def _hubs_task(saved: ModelSpec, spec: TaskSpec) -> str:
    task = make_label_kind(spec)
    if spec.is_pair and not spec.classes:
        return "sentence-similarity" if saved.is_siamese else "text-ranking"
    return "fill-mask" if task.reads_tokens else "text-classification"


def _introduction(saved: ModelSpec) -> Iterator[str]:
    shape, head, backbone = saved.architecture, saved.head, _public_name(saved.backbone)
    size = f"{count_of(shape.num_hidden_layers, 'layer')} of width {shape.hidden_size}"
    if _is_pretraining(saved):
        yield "# A masked-language model"
        yield f"{code(backbone)} ({size}), pre-trained further with sloth. To fine-tune it:"
        yield "```sh\nsloth train init_from=MODEL dataset=file dataset.train=FILE\n```"
        return
    if shape.model_type == STATIC:
        size = f"a vector of width {shape.hidden_size} for each token"
    if any(spec.is_pair for spec in saved.tasks):
        yield "# A siamese encoder" if saved.is_siamese else "# A cross-encoder"
    else:
        yield "# A text classifier" if saved.tasks[0].classes else "# A model that scores texts"
    layers = count_of(head.layers, "hidden layer")
    if head.prototypes:
        layers = "a vector for each class, which it compares by cosine"
    if head.own_class:
        layers = f"the class {code(head.own_class.target)}, which loading imports with `--trust-code`"
    pooling = code(saved.pooling.target if saved.pooling else head.pooling)
    yield (f"{code(backbone)} ({size}), fine-tuned with sloth. The head has {pooling} pooling and {layers}.")
    task = f" --task {saved.tasks[0].name}" if len(saved.tasks) > 1 else ""
    yield f"```sh\nsloth predict MODEL FILE{task} -o predictions.csv\n```"


def _training(run: Run) -> Iterator[str]:
    config, metrics = run.config, run.metrics
    dataset, provenance = config["dataset"], config.get("provenance", {})
    if dataset.get("path"):
        source = "BEIR folder" if dataset["name"] == "beir" else "Folder"
        if dataset["name"] == "hub" and _is_hub_id(dataset["path"]):
            source = "Hugging Face data set"
        yield f"{source}: {code(_public_name(dataset['path']))}."
    elif mixed := dataset.get("weights", {}) | dataset.get("files", {}):
        yield f"Data sets: {', '.join(map(code, mixed))}."
    for name, digest in provenance.get("data", {}).items():
        yield f"{code(_last_part(name))}, checksum {code(str(digest)[:12])}."
    if _has_no_dev(run):
        yield "Every row was trained on. Any scores are cross-validated, by models that saw fewer rows."
    elif "train" in dataset and not dataset.get("path") and not dataset.get("dev"):
        yield "No dev file was named, so dev is held out of the training rows or was passed from Python."
    if dataset.get("shots"):
        yield f"Train was cut to {count_of(dataset['shots'], 'row')} of each class."
    if dataset.get("limit"):
        yield f"At most {count_of(dataset['limit'], 'row')} of each split were used."
    if config.get("init_from"):
        yield f"Training continued from an earlier run, {code(_last_part(config['init_from']))}."
    if metrics.get("kept_earlier_model"):
        yield "Retraining showed no gain, so the model is that run's, adapted only to any changed classes."
        return
    if any("frozen" in each["shares"] for each in metrics.get("blend", {}).values()):
        yield "Fine-tuning did not help on dev, so the model has the backbone as it came, under a new head."
    if config["backbone"]["freeze"]:
        yield "The backbone was frozen."
    if top := config["backbone"].get("top_layers"):
        yield f"Only the backbone's top {count_of(top, 'layer')} learnt."
    if rank := config["backbone"].get("lora", {}).get("rank"):
        yield f"The backbone was adapted by LoRA of rank {rank}, which is merged into its weights."
    if terms := [*config["reg"], *config["aux"]]:
        yield f"Extra loss terms: {', '.join(map(code, terms))}."
    yield (
        f"The weights are from step {metrics['best_step']:,} of {metrics['steps']:,}, with batch size "
        f"{config['batch_size']}, learning rate {config['optim']['lr']:g} and seed {config['seed']}."
    )
    if version := provenance.get("versions", {}).get("sloth"):
        yield f"Trained with sloth {version}. The run's `config.yaml` has every setting."


def _task(run: Run, saved: ModelSpec, spec: TaskSpec) -> Iterator[str]:
    yield f"## Task {code(spec.name)}"
    yield _describe(spec, saved)
    if not (scores := run.metrics.get("dev", {}).get(spec.name)):
        yield "It was not scored, and its probabilities are not calibrated."
        return
    among = f", among {scores['documents']:,} documents" if "documents" in scores else ""
    has_queries = make_label_kind(spec).has_queries
    rows = f"{scores['rows']:,} dev queries{among}" if has_queries else count_of(scores["rows"], "dev row")
    yield f"Scores on {rows}:"
    yield _score_table(scores)
    if others := beside_baselines(run.metrics, spec.name)[:-1]:
        listed = ", ".join(f"{name} {score or 0:.3f}" for name, score in others)
        yield f"{saved.blends[spec.name].reason} On the same rows: {listed}."
    if untouched := run.metrics.get("untouched", {}).get(spec.name):
        yield against_untouched(scores, untouched)
    if "accuracy_at_threshold" in scores:
        yield (
            "These scores are at the plain threshold, 0.5. At the fitted one, accuracy is "
            f"{scores['accuracy_at_threshold']:.3f} on the rows that it was fitted on, which flatters it."
        )
    if spec.name == "quora" and PRETRAINED_ON_QUORA.search(saved.backbone):
        yield (
            "The backbone was pre-trained on Quora duplicates, so it may have seen these dev pairs. "
            "The scores are not comparable with BERT's."
        )


def _describe_answers(label_kind: LabelKind, calibration: Calibration | None) -> str:
    """Say what a task predicts, in words that end a sentence."""
    spec = label_kind.spec
    if label_kind.has_queries:
        return "a score that is higher the better the second text answers the first"
    if not label_kind.has_classes:
        return f"a score from {spec.low:g} to {spec.high:g}"

    classes = label_kind.list_classes(code)
    if label_kind.has_sets:
        return f"any of {classes}, each above a threshold of its own"
    if isinstance(label_kind, BinaryLabels) and calibration is not None:
        return f"one of {classes}. It answers {code(spec.classes[1])} above {calibration.threshold:.3f}"
    return f"one of {classes}"


def _describe(spec: TaskSpec, saved: ModelSpec) -> str:
    label_kind = make_label_kind(spec)
    if label_kind.reads_tokens:
        return "Guesses the masked tokens of a text. Accuracy and loss are over those tokens."
    columns = " and ".join(map(code, spec.text_columns))
    reads = f"Reads {'a pair of texts' if spec.is_pair else 'one text'} ({columns})"
    calibration = saved.calibration.get(spec.name)
    answers = _describe_answers(label_kind, calibration)
    sentences = [f"{reads} and predicts {code(spec.label_column or 'relevance')}: {answers}."]
    if spec.fields:
        sentences.append(f"Where a row has them, it also reads {', '.join(map(code, spec.fields))}.")
    if saved.both_orders and spec.symmetric:
        sentences.append("Both orders of a pair are read, and their outputs averaged.")
    if calibration and spec.classes:
        sentences.append(f"Probabilities have the temperature {calibration.temperature:.3f}.")
    return " ".join(sentences)


def _score_table(scores: Scores) -> str:
    lines = ["| metric | score | 95% interval |", "| --- | --- | --- |"]
    for name, score in distinct_figures(scores).items():
        if "threshold" not in name:
            interval = " to ".join(f"{end:.3f}" for end in scores.get("intervals", {}).get(name, ()))
            lines.append(
                f"| {metric_name(name)} | {'undefined' if score is None else f'{score:.3f}'} | {interval} |"
            )
    return "\n".join(lines)


def _limits(run: Run, saved: ModelSpec) -> Iterator[str]:
    if SAMPLE_TASKS.keys() & set(run.config["dataset"].get("weights") or ()):
        yield (
            "The sample data is a small, model-labelled demonstration, not a benchmark. "
            "Scores on it say little about real text."
        )
    joins_pairs = not saved.is_siamese and any(spec.is_pair for spec in saved.tasks)
    if saved.long_texts == "windows":
        yield f"A text over {saved.max_length} tokens is read in windows, whose vectors are averaged."
    else:
        yield (
            f"The model reads at most {saved.max_length} tokens (`max_length`) of a text"
            f"{' or of a pair together, cutting the longer text first' if joins_pairs else ''}. "
            "What comes after is truncated"
            f"{'' if _is_pretraining(saved) else '; `sloth predict` flags such rows'}."
        )
    fitted = ", and to calibrate the probabilities and any threshold" if saved.calibration else ""
    if not _has_no_dev(run):
        yield (
            f"Dev was used to select the best step{fitted}, so its scores are optimistic. Test on fresh rows."
        )
    if _is_pretraining(saved):
        yield "The model has no head for labels, so it cannot predict until it is fine-tuned."
    else:
        yield "The intervals cover the choice of dev rows, not the variation between training seeds."
    if PRETRAINED_ON_QUORA.search(saved.backbone) and run.config["dataset"]["name"] in ("file", "hub"):
        yield (
            "The backbone was pre-trained on public sentence pairs, Quora duplicates among them. "
            "If the dev rows come from such data, it may have seen them."
        )
    yield (
        "Nothing was measured on other languages or subjects than dev's, nor for bias. "
        "The model inherits the biases of its backbone and its data, and their licences apply."
    )


def _has_no_dev(run: Run) -> bool:
    return not run.tasks or "cross_validation_seconds" in run.metrics


def _is_pretraining(saved: ModelSpec) -> bool:
    return any(make_label_kind(spec).reads_tokens for spec in saved.tasks)


def _public_name(name: str) -> str:
    """A hub id in full. Of a folder, only the name: a card travels, and a path tells of its owner."""
    return name if _is_hub_id(without_static(name)) else _last_part(name)


def _is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)) and not Path(name).exists()


def _last_part(path: str) -> str:
    return PureWindowsPath(path).name  # which splits at both kinds of slash


def _bullets(lines: Iterator[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
