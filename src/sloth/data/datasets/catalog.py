"""The built-in data sets: what their labels mean, where their files are, and downloading them.

To add one, give it an entry in `SOURCES` and a preset in conf/dataset/. The keys under the preset's `weights`
name the data sets to read, and so must include the new entry's name. A DataModule class of its own is
optional: see sloth/lightning/named_datamodules.py.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import platformdirs

from sloth.console import log, stderr
from sloth.data.datasets.from_tables import read_examples
from sloth.data.examples import Dataset, row_key, row_keys
from sloth.data.tables import ReadOptions
from sloth.errors import SlothError, suggest
from sloth.files import checksum
from sloth.runtime.task_spec import TaskSpec

COURSE_URL = (
    "https://raw.githubusercontent.com/amahankali10/CS224N-Spring2024-DFP-Student-Handout/"
    "3f64c60c8a0e40a9fe581235b08f4607ff187077/data"
)
SICK_URL = (
    "https://raw.githubusercontent.com/brmson/dataset-sts/"
    "e1d3375f5b3bc24f21aa4e46f96eb379e9fc1081/data/sts/sick2014"
)
SAMPLE_DIR = Path(__file__).parents[1] / "sample"
AS_PUBLISHED = ReadOptions(unescape=False)  # sloth did not write these files, so each apostrophe is text
TIMEOUT_SECONDS = 20
RETRIES = 2


@dataclass(frozen=True)
class NamedDataset:
    """Where a built-in data set comes from, and how its files are read.

    Attributes:
        task: Its text columns, its label column and what the labels mean.
        folder: The name of its folder under `data_dir()`.
        url: The address of the folder that its files are downloaded from.
        files: The names of its train, dev and test files, in that order, each with its git blob id.
        has_test_labels: Whether the test file has labels to score against.
    """

    task: TaskSpec
    folder: str
    url: str
    files: dict[str, str]
    has_test_labels: bool = False


SENTENCE = ("sentence",)
SENTENCES = ("sentence1", "sentence2")
SICK_SENTENCES = ("sentence_A", "sentence_B")
SICK_FILES = {
    "SICK_train.txt": "3df595634e3350f7a081571b2246ff51dbaca5fd",
    "SICK_trial.txt": "60daa162f8f323d6f2cd287ffde0124305299e79",
    "SICK_test_annotated.txt": "3a92546fc16a355408bb6d5d51a42f2404670178",
}
SOURCES = {
    "sst": NamedDataset(
        TaskSpec("sst", "multiclass", SENTENCE, "sentiment", classes=(0, 1, 2, 3, 4)),
        "sst",
        COURSE_URL,
        {
            "ids-sst-train.csv": "9cb7333cb1dae49c2bd2a4b56a24882a6e8704b5",
            "ids-sst-dev.csv": "3171aa629a340809d2db4a50df8f6e5ec9420ab0",
            "ids-sst-test-student.csv": "bbd2313758825f86e24416d6aad64cd93370cf7a",
        },
    ),
    "cfimdb": NamedDataset(
        TaskSpec("cfimdb", "binary", SENTENCE, "sentiment", classes=(0, 1)),
        "cfimdb",
        COURSE_URL,
        {
            "ids-cfimdb-train.csv": "cd57bcbd2f7214ea6dd1783d3e885d324b1f478d",
            "ids-cfimdb-dev.csv": "8a0f5dcf3d40189b96c801a12cd79bf8003e61de",
            "ids-cfimdb-test-student.csv": "1e789c709b3ca0511f027a309b6d8bd21cde41b2",
        },
    ),
    "quora": NamedDataset(
        TaskSpec("quora", "binary", SENTENCES, "is_duplicate", classes=(0, 1), symmetric=True),
        "quora",
        COURSE_URL,
        {
            "quora-train.csv": "1f2e73b884113e629e2786001fb9cc8ae4a696c1",
            "quora-dev.csv": "97f9430a53b7f5544f857ff27a236c40bb42b5c7",
            "quora-test-student.csv": "a1b1e5ba3ef282ba1e9b169c509eb80dbbc68666",
        },
    ),
    "sts": NamedDataset(
        TaskSpec("sts", "regression", SENTENCES, "similarity", symmetric=True),
        "sts",
        COURSE_URL,
        {
            "sts-train.csv": "12b17760e7795fee35aeeabc290d5651de02622a",
            "sts-dev.csv": "9392860e584717976b8d817cc40c9e6ceeec27e0",
            "sts-test-student.csv": "25f0cf8fafdd1f82b9e2bb460c708af34341ce60",
        },
    ),
    "sick": NamedDataset(
        TaskSpec("sick", "regression", SICK_SENTENCES, "relatedness_score", low=1.0, symmetric=True),
        "sick",
        SICK_URL,
        SICK_FILES,
        has_test_labels=True,
    ),
    "sick_entailment": NamedDataset(
        TaskSpec(
            "sick_entailment",
            "multiclass",
            SICK_SENTENCES,
            "entailment_judgment",
            classes=("CONTRADICTION", "ENTAILMENT", "NEUTRAL"),
        ),
        "sick",
        SICK_URL,
        SICK_FILES,
        has_test_labels=True,
    ),
}
SAMPLE_TASKS = {
    "sentiment": TaskSpec("sentiment", "multiclass", ("text",), "label", ("negative", "neutral", "positive")),
    "paraphrase": TaskSpec("paraphrase", "binary", ("text1", "text2"), "label", (0, 1), symmetric=True),
    "similarity": TaskSpec("similarity", "regression", ("text1", "text2"), "label", symmetric=True),
}


def is_published_task(task: TaskSpec) -> bool:
    """Return whether a task is that of a built-in data set, whose scores are compared with the papers'."""
    source = SOURCES.get(task.name)
    if source is None:
        return False
    return task.text_columns == source.task.text_columns and task.label_column == source.task.label_column


def are_published(files: Mapping[str, str]) -> bool:
    """Return whether a built-in data set's files are the published ones, judging by their checksums.

    A user may have put other files in their place. Test files are not compared.
    """
    pinned = {name: digest for source in SOURCES.values() for name, digest in source.files.items()}
    return all(pinned.get(name, digest) == digest for name, digest in files.items() if "test" not in name)


def load_named(name: str) -> Dataset:
    """Read a built-in data set, downloading its files first if they are not on disk.

    Raises:
        SlothError: If no data set has this name, or the download fails.
    """
    if name in SAMPLE_TASKS:
        return _load_sample(name)
    if name == "sick_as_sts":
        return _sick_as_sts()
    if name not in SOURCES:
        known = [*SOURCES, "sick_as_sts", *SAMPLE_TASKS]
        raise SlothError(f"No data set is named {name}. {suggest(name, known)}")

    source = SOURCES[name]
    folder = data_dir() / source.folder
    train_file, dev_file, test_file = source.files
    checksums = fetch(source.url, source.files, folder, optional=test_file)
    read = partial(read_examples, task=source.task, options=AS_PUBLISHED)
    train = read(folder / train_file, labelled=True)
    dev = read(folder / dev_file, labelled=True)
    test = None
    if test_file in checksums:
        test = read(folder / test_file, labelled=source.has_test_labels)
    return Dataset(name, source.task, train, dev, test, files=checksums)


def _load_sample(name: str) -> Dataset:
    task = SAMPLE_TASKS[name]
    files = [SAMPLE_DIR / f"{name}-{split}.csv" for split in ("train", "dev")]
    train, dev = (read_examples(file, task, labelled=True) for file in files)
    return Dataset(name, task, train, dev, files={file.name: checksum(file) for file in files})


def download_named(name: str) -> None:
    """Download those files of a named data set that are not on disk. The sample has none to download."""
    source_names = ["sick", "sts"] if name == "sick_as_sts" else [name]
    for source_name in source_names:
        if source_name not in SOURCES:
            continue
        source = SOURCES[source_name]
        folder = data_dir() / source.folder
        train_file, dev_file, test_file = source.files
        if not ((folder / train_file).is_file() and (folder / dev_file).is_file()):
            fetch(source.url, source.files, folder, optional=test_file)


def _sick_as_sts() -> Dataset:
    """Load SICK's training pairs, rescaled from 1-5 to 0-5, as extra data for the STS task."""
    sick = load_named("sick")
    sts = load_named("sts")
    held_out = row_keys(sts.dev, sts.test)
    kept = sick.train.take(
        [index for index, row in enumerate(sick.train.texts) if row_key(row) not in held_out]
    )
    log.info(f"sick_as_sts: left out {len(sick.train) - len(kept)} pairs that are in STS dev or test.")
    rescaled = replace(kept, labels=[(score - 1) * 1.25 for score in cast(list[float], kept.labels)])
    return replace(sick, name="sick_as_sts", task=sts.task, train=rescaled, dev=None, test=None)


def data_dir() -> Path:
    """Return the folder that holds the built-in data sets: `SLOTH_DATA_DIR`, or else the user's cache."""
    return Path(os.environ.get("SLOTH_DATA_DIR") or platformdirs.user_cache_dir("sloth")).expanduser()


def fetch(url: str, pinned: Mapping[str, str], folder: Path, optional: str | None = None) -> dict[str, str]:
    """Make sure that `folder` has the files, and return their checksums. Files in place are left alone.

    The `optional` file is not added to a folder that the user has filled: it might not match theirs.
    """
    checksums = {name: checksum(folder / name) for name in pinned if (folder / name).is_file()}
    foreign = [name for name in checksums if checksums[name] != pinned[name]]
    for name in foreign:
        log.info(f"{folder / name} is not the pinned file. Using it as it is; scores may not be comparable.")
    missing = [name for name in pinned if name not in checksums]
    if missing == [optional]:
        log.info(f"{folder} has no {optional}, so there will be no test predictions.")
        return checksums
    # The optional file comes first, so that a download that breaks off is finished by the next run.
    missing.sort(key=lambda name: name != optional)
    while missing:
        try:
            _download(url, folder / missing[0], pinned[missing[0]])
        except SlothError as error:
            addresses = "".join(f"\n  {url}/{name}" for name in missing)
            raise SlothError(
                f"{error}\nPut these files in {folder}, or set SLOTH_DATA_DIR to the folder that holds "
                f"{folder.name}/:{addresses}"
            ) from error
        name = missing.pop(0)
        checksums[name] = pinned[name]
    return checksums


def _download(url: str, path: Path, expected: str) -> None:
    import pooch
    import requests

    def verified(url: str, partial: str, _: Any) -> None:
        # Pooch's own hashes are not git's. After a ValueError it tries again, and keeps no bad file.
        pooch.HTTPDownloader(progressbar=stderr.is_terminal, timeout=TIMEOUT_SECONDS)(url, partial, None)
        actual = checksum(Path(partial))
        if actual != expected:
            raise ValueError(f"it has checksum {actual}, not {expected}")

    try:
        store = pooch.create(path.parent, f"{url}/", registry={path.name: None}, retry_if_failed=RETRIES)
        store.fetch(path.name, downloader=verified)
        path.chmod(path.parent.stat().st_mode & 0o666)  # it was a private temporary file
    except requests.RequestException as error:
        cause = f"HTTP {error.response.status_code}" if error.response is not None else type(error).__name__
        raise SlothError(f"Could not download {path.name} ({cause}).") from error
    except (ValueError, OSError) as error:
        raise SlothError(f"Could not download {path.name}: {error}.") from error
