"""Structured text other than JSON. YAML is read, and the rest is not taken for lines of text."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import yaml

from sloth.errors import SlothError, setting
from sloth.tables.records import find_records, read_records
from sloth.tables.stream import Stream
from sloth.tables.table import ReadOptions, Table

# A key, and then or further down a list of objects.
YAML_START = re.compile(r"(?=(?:#.*\n|---|\s)*+(?:- )?[\w-]+:\s)(?:.*\n)*? *- \w+: .*\n +\w+:")
UNREAD_STARTS = {
    "XML or HTML": re.compile(r"<\?xml|<!doctype|<([\w:-]+)[^<>\n]*>\s*\n\s*<(?!/?\1\b)", re.IGNORECASE),
    "TOML": re.compile(r"(?:#.*\n|\s|[\w-]+ = .*)*+\[\[[\w.-]+\]\]\s*\n"),
    "ARFF": re.compile(r"(?:%.*\n|\s)*+@relation\s", re.IGNORECASE),
    "Rasa's Markdown": re.compile(r"## *intent:"),
}
ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]+\}|\[\{.+?\}\])")  # as in: fly to [Rome](city)


def refuse_other_formats(name: str, start: str) -> None:
    for known, pattern in UNREAD_STARTS.items():
        if pattern.match(start):
            raise SlothError(
                f"{name} is {known}, which is no table. Save its rows as CSV or JSON{_or_lines()}"
            )


def read_yaml(stream: Stream, encoding: str, options: ReadOptions) -> Table:
    """Every value stays a text: YAML's own types would make the class `no` false, and 1.10 a number."""
    try:
        with stream.text(encoding) as text:
            documents = list(yaml.load_all(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    except yaml.YAMLError as error:
        problem = " ".join(str(error).split())
        raise SlothError(f"{stream.name} is not valid YAML ({problem}). Mend it{_or_lines()}") from error
    records = [
        record
        for document in documents
        for record in (
            _rasa_examples(stream.name, document["nlu"])
            if isinstance(document, Mapping) and "nlu" in document
            else find_records(stream.name, document)
        )
    ]
    table = read_records(stream.name, lambda: records)
    return replace(table, read_as={"format": "yaml", "encoding": encoding} | table.read_as, is_whole=False)


def _rasa_examples(name: str, entries: Any) -> list[dict[str, str]]:
    """Synonyms, patterns and look-up tables have examples too, but no intent."""

    def texts(examples: Any) -> list[str]:
        if isinstance(examples, str):
            return [line.strip()[1:] for line in examples.splitlines() if line.strip().startswith("-")]
        return [each if isinstance(each, str) else each["text"] for each in examples]

    try:
        return [
            {"text": ENTITY.sub(r"\1", text).strip(), "intent": entry["intent"]}
            for entry in entries
            if "intent" in entry
            for text in texts(entry["examples"])
        ]
    except (LookupError, TypeError) as error:
        raise SlothError(
            f"{name} is not in Rasa's layout. Give each intent under nlu its examples."
        ) from error


def _or_lines() -> str:
    return f"; or if each line is a text, pass {setting('separator', 'none')}."
