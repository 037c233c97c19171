"""Writing the model card: what a model was trained on, how it scored, and where those scores stop holding."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

import yaml

from sloth.data.datasets.catalog import SAMPLE_TASKS
from sloth.data.labels.agreement import describe_agreement
from sloth.data.labels.kinds import LabelKind, make_label_kind
from sloth.data.labels.kinds.classification import BinaryLabels
from sloth.data.scores import QUERY_METRICS, Scores, distinct_figures, main_metric
from sloth.data.tables import count_of
from sloth.files import write_text
from sloth.models.backbones.architecture import STATIC
from sloth.models.spec import ModelSpec
from sloth.models.store.filenames import CARD
from sloth.models.store.hub import without_static
from sloth.models.store.spec import read_spec
from sloth.reports.hub_metadata import hub_dataset_of, hub_metadata, is_hub_id
from sloth.reports.markup import code, markdown_table
from sloth.reports.runs.reading import Run
from sloth.reports.wording import describe_gain_from_training, metric_name, scores_of_parts, three_decimals
from sloth.runtime.calibration import Calibration
from sloth.runtime.task_spec import TaskSpec

PRETRAINED_ON_QUORA = re.compile("all-(MiniLM-L|mpnet-base)")  # sentence-transformers' general models


def write_card(run_folder: Path, language: str | None = None) -> None:
    """Write the README.md of a run's model.

    Args:
        run_folder: The folder of a run whose model is saved and scored.
        language: The code of the training texts' language, if it is known.
    """
    run = Run.read(run_folder)
    model = read_spec(run_folder / "model")
    metadata = yaml.safe_dump(hub_metadata(run, model, language), allow_unicode=True, sort_keys=False)

    blocks = [f"---\n{metadata}---", *_introduction(model)]
    blocks += ["## Data and training", _bullets([*_about_data(run), *_about_training(run)])]
    for task in model.tasks:
        blocks += _task_section(run, model, task)
    blocks += _evaluation_sets_section(run)
    blocks += ["## Limits", _bullets(_limits(run, model))]
    write_text(run_folder / "model" / CARD, "\n\n".join(blocks) + "\n")


def _introduction(model: ModelSpec) -> Iterator[str]:
    backbone = f"{code(_public_name(model.backbone))} ({_describe_size(model)})"
    if _is_masked_lm(model):
        yield "# A masked-language model"
        yield f"{backbone}, pre-trained further with sloth. To fine-tune it:"
        yield "```sh\nsloth train init_from=MODEL dataset=file dataset.train=FILE\n```"
        return

    yield f"# {_describe_kind(model)}"
    pooling = model.pooling.target if model.pooling else model.head.pooling
    head = _describe_head(model)
    yield f"{backbone}, fine-tuned with sloth. The head has {code(pooling)} pooling and {head}."
    task_option = ""
    if len(model.tasks) > 1:
        task_option = f" --task {model.tasks[0].name}"
    yield f"```sh\nsloth predict MODEL FILE{task_option} -o predictions.csv\n```"


def _describe_size(model: ModelSpec) -> str:
    architecture = model.architecture
    if architecture.model_type == STATIC:
        return f"a vector of width {architecture.hidden_size} for each token"
    return f"{count_of(architecture.num_hidden_layers, 'layer')} of width {architecture.hidden_size}"


def _describe_kind(model: ModelSpec) -> str:
    if any(task.is_pair for task in model.tasks):
        return "A siamese encoder" if model.is_siamese else "A cross-encoder"
    if model.tasks[0].classes:
        return "A text classifier"
    return "A model that scores texts"


def _describe_head(model: ModelSpec) -> str:
    head = model.head
    if head.own_class:
        return f"the class {code(head.own_class.target)}, which loading imports with `--trust-code`"
    if head.prototypes:
        return "a vector for each class, which it compares by cosine"
    return count_of(head.layers, "hidden layer")


def _about_data(run: Run) -> Iterator[str]:
    dataset = run.config["dataset"]
    mixed_datasets = dataset.get("weights", {}) | dataset.get("files", {})
    if dataset.get("path"):
        source = "Folder"
        if dataset["name"] == "beir":
            source = "BEIR folder"
        elif hub_dataset_of(run):
            source = "Hugging Face data set"
        yield f"{source}: {code(_public_name(dataset['path']))}."
    elif mixed_datasets:
        yield f"Data sets: {', '.join(map(code, mixed_datasets))}."
    for name, checksum in run.config.get("provenance", {}).get("data", {}).items():
        yield f"{code(_last_part(name))}, checksum {code(str(checksum)[:12])}."

    if "scored_at_step" in run.metrics:
        step = f"step {run.metrics['scored_at_step']:,} of {run.metrics['steps']:,}"
        yield f"Every row was trained on. The scores are from {step}, before the model had seen their rows."
    elif _has_no_dev(run):
        yield "Every row was trained on. Any scores are cross-validated, by models that saw fewer rows."
    elif "train" in dataset and not dataset.get("path") and not dataset.get("dev"):
        yield "No dev file was named, so dev is held out of the training rows or was passed from Python."
    if dataset.get("shots"):
        yield f"Train was cut to {count_of(dataset['shots'], 'row')} of each class."
    if dataset.get("limit"):
        yield f"At most {count_of(dataset['limit'], 'row')} of each split were used."


def _about_training(run: Run) -> Iterator[str]:
    config = run.config
    metrics = run.metrics
    if config.get("init_from"):
        yield f"Training continued from an earlier run, {code(_last_part(config['init_from']))}."
    if metrics.get("kept_earlier_model"):
        yield "Retraining showed no gain, so the model is that run's, adapted only to any changed classes."
        return
    if any("frozen" in blend["shares"] for blend in metrics.get("blend", {}).values()):
        yield "Fine-tuning did not help on dev, so the model has the backbone as it came, under a new head."

    backbone = config["backbone"]
    if backbone["freeze"]:
        yield "The backbone was frozen."
    if backbone.get("top_layers"):
        yield f"Only the backbone's top {count_of(backbone['top_layers'], 'layer')} learnt."
    lora_rank = backbone.get("lora", {}).get("rank")
    if lora_rank:
        yield f"The backbone was adapted by LoRA of rank {lora_rank}, which is merged into its weights."
    terms = [*config["reg"], *config["aux"]]
    if terms:
        yield f"Extra loss terms: {', '.join(map(code, terms))}."
    yield (
        f"The weights are from step {metrics['best_step']:,} of {metrics['steps']:,}, with batch size "
        f"{config['batch_size']}, learning rate {config['optim']['lr']:g} and seed {config['seed']}."
    )
    version = config.get("provenance", {}).get("versions", {}).get("sloth")
    if version:
        yield f"Trained with sloth {version}. The run's `config.yaml` has every setting."


def _task_section(run: Run, model: ModelSpec, task: TaskSpec) -> Iterator[str]:
    yield f"## Task {code(task.name)}"
    yield _describe_task(model, task)
    if task.name not in run.tasks:
        yield "It was not scored, and its probabilities are not calibrated."
        return

    scores = run.metrics["dev"][task.name]
    yield f"Scores on {_describe_rows(scores, 'dev ')}:"
    yield _score_table(scores)
    if "agreement" in scores:
        yield describe_agreement(scores["agreement"])
    parts = scores_of_parts(run.metrics, task.name)[:-1]  # the last is the saved model itself
    if parts:
        listed = ", ".join(f"{name} {score or 0:.3f}" for name, score in parts)
        yield f"{model.blends[task.name].reason} On the same rows: {listed}."
    untouched = run.metrics.get("untouched", {}).get(task.name)
    if untouched:
        yield describe_gain_from_training(scores, untouched)
    if "accuracy_at_threshold" in scores:
        yield (
            "These scores are at the plain threshold, 0.5. At the fitted one, accuracy is "
            f"{scores['accuracy_at_threshold']:.3f} on the rows that it was fitted on, which flatters it."
        )
    if task.name == "quora" and PRETRAINED_ON_QUORA.search(model.backbone):
        yield (
            "The backbone was pre-trained on Quora duplicates, so it may have seen these dev pairs. "
            "The scores are not comparable with BERT's."
        )


def _evaluation_sets_section(run: Run) -> Iterator[str]:
    if run.evaluation_sets:
        yield "## Evaluation sets"
    for name in run.evaluation_sets:
        scores = run.metrics["eval"][name]
        yield f"Scores on {_describe_rows(scores)} of {code(name)}:"
        yield _score_table(scores)


def _describe_rows(scores: Scores, split: str = "") -> str:
    if main_metric(scores) not in QUERY_METRICS:
        return count_of(scores["rows"], f"{split}row")
    text = f"{scores['rows']:,} {split}queries"
    if "documents" in scores:
        text += f", among {scores['documents']:,} documents"
    return text


def _describe_task(model: ModelSpec, task: TaskSpec) -> str:
    label_kind = make_label_kind(task)
    if label_kind.reads_tokens:
        return "Guesses the masked tokens of a text. Accuracy and loss are over those tokens."

    inputs = "a pair of texts" if task.is_pair else "one text"
    columns = " and ".join(map(code, task.text_columns))
    calibration = model.calibration.get(task.name)
    answers = _describe_answers(label_kind, calibration)
    sentences = [
        f"Reads {inputs} ({columns}) and predicts {code(task.label_column or 'relevance')}: {answers}."
    ]
    if task.fields:
        sentences.append(f"Where a row has them, it also reads {', '.join(map(code, task.fields))}.")
    if model.both_orders and task.symmetric:
        sentences.append("Both orders of a pair are read, and their outputs averaged.")
    if calibration and task.classes:
        sentences.append(f"Probabilities have the temperature {calibration.temperature:.3f}.")
    return " ".join(sentences)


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
    if calibration is not None and isinstance(calibration.threshold, list):
        return (
            f"one of {classes}. It divides each probability by the class's threshold, and takes the highest"
        )
    return f"one of {classes}"


def _score_table(scores: Scores) -> str:
    rows = []
    for name, score in distinct_figures(scores).items():
        if "threshold" not in name:
            interval = " to ".join(map(three_decimals, scores.get("intervals", {}).get(name, ())))
            rows.append([metric_name(name), three_decimals(score), interval])
    return markdown_table(["metric", "score", "95% interval"], rows, "lll")


def _limits(run: Run, model: ModelSpec) -> Iterator[str]:
    dataset = run.config["dataset"]
    if SAMPLE_TASKS.keys() & set(dataset.get("weights") or ()):
        yield (
            "The sample data is a small, model-labelled demonstration, not a benchmark. "
            "Scores on it say little about real text."
        )
    yield _describe_length_limit(model)
    if not _has_no_dev(run):
        uses = "to select the best step"
        if model.calibration:
            uses += ", and to calibrate the probabilities and any threshold"
        yield f"Dev was used {uses}, so its scores are optimistic. Test on fresh rows."
    if _is_masked_lm(model):
        yield "The model has no head for labels, so it cannot predict until it is fine-tuned."
    else:
        yield "The intervals cover the choice of dev rows, not the variation between training seeds."
    if PRETRAINED_ON_QUORA.search(model.backbone) and dataset["name"] in ("file", "hub"):
        yield (
            "The backbone was pre-trained on public sentence pairs, Quora duplicates among them. "
            "If the dev rows come from such data, it may have seen them."
        )
    scored_sets = "those of the sets above" if run.evaluation_sets else "dev's"
    yield (
        f"Nothing was measured on other languages or subjects than {scored_sets}, nor for bias. "
        "The model inherits the biases of its backbone and its data, and their licences apply."
    )


def _describe_length_limit(model: ModelSpec) -> str:
    if model.long_texts == "windows":
        return f"A text over {model.max_length} tokens is read in windows, whose vectors are averaged."
    text = f"The model reads at most {model.max_length} tokens (`max_length`) of a text"
    if not model.is_siamese and any(task.is_pair for task in model.tasks):
        text += " or of a pair together, cutting the longer text first"
    text += ". What comes after is truncated"
    if not _is_masked_lm(model):
        text += "; `sloth predict` flags such rows"
    return text + "."


def _has_no_dev(run: Run) -> bool:
    return not run.tasks or "cross_validation_seconds" in run.metrics


def _is_masked_lm(model: ModelSpec) -> bool:
    return any(make_label_kind(task).reads_tokens for task in model.tasks)


def _public_name(name: str) -> str:
    """Return a hub id whole, and of a path only its last part, because a card gets shared."""
    if is_hub_id(without_static(name)):
        return name
    return _last_part(name)


def _last_part(path: str) -> str:
    return PureWindowsPath(path).name  # which splits at both kinds of slash


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
