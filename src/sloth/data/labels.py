"""What the values in a label column mean: classes or scores, in the user's own form."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sloth.data.examples import Kind, Label, TaskSpec
from sloth.data.names import words
from sloth.data.tables import Cell, cell_text, setting, unescape_cell
from sloth.data.tables.cells import looks_numeric
from sloth.errors import SlothError, suggest

MAX_INTEGER_CLASSES = 10  # with more, whole numbers are scores, unless the column's name says otherwise
SCORE_WORDS = {"score", "similarity", "relatedness"}
CLASS_WORDS = {"label", "labels", "class", "category", "intent", "id"}
NO_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}  # among words, these are classes
TRUTH = {"true": True, "false": False, "yes": True, "no": False}
NEGATIVE_WORDS = {
    *("no", "n", "not", "non", "false", "f", "0", "negative", "neg", "bad", "different", "distinct"),
    *("unique", "ham", "none", "other", "nein", "falsch", "faux", "falso", "negativ", "negativo", "нет"),
}
NEGATING_PREFIXES = ("not", "non", "no", "un", "in", "ir", "dis", "mis")
POSITIVE_WORDS = {"yes", "y", "true", "positive", "pos", "good", "duplicate", "same", "match", "spam"}


@dataclass(frozen=True)
class LabelColumn:
    """A label column, with each distinct value parsed once."""

    file: str
    name: str
    texts: list[str]  # for each row; empty where it has no label
    numbers: dict[str, float]  # for each text that is a number

    def refuse(self, text: str, problem: str) -> SlothError:
        return SlothError(f"{self.file}, row {self.texts.index(text) + 1:,}: {self.name} {text!r} {problem}")


def read_label_column(file: str, name: str, cells: Sequence[Cell], decimal: str | None) -> LabelColumn:
    texts = [unescape_cell(cell_text(cell)) for cell in cells]
    distinct = [text for text in dict.fromkeys(texts) if text]
    numeric = [text for text in distinct if looks_numeric(text)]
    if numeric and all(looks_numeric(text) or text.casefold() in NO_NUMBER for text in distinct):
        texts = ["" if text.casefold() in NO_NUMBER else text for text in texts]
    column = LabelColumn(file, name, texts, {})
    # A cell that is a number already has a decimal point, whatever the texts around it have.
    typed = {cell_text(cell) for cell in cells if not isinstance(cell, str)}
    mark = decimal or _decimal_mark(column, [text for text in numeric if text not in typed])
    for text in numeric:
        column.numbers[text] = _parse_number(column, text, "." if text in typed else mark)
    return column


def _decimal_mark(column: LabelColumn, numeric: list[str]) -> str:
    with_comma = [text for text in numeric if "," in text]
    if not with_comma or any(text.rfind(".") > text.rfind(",") for text in with_comma):
        return "."
    doubtful = [text for text in numeric if "." in text and "," not in text]
    if all(re.fullmatch(r"[-+−]?[1-9]\d{0,2}(,\d{3})+", text) for text in with_comma):
        doubtful = with_comma
    if doubtful:
        raise column.refuse(
            doubtful[0],
            "has a mark that could separate decimals or thousands. Write all numbers in one way, or name "
            f"the decimal mark with {setting('decimal', 'comma')} or {setting('decimal', 'point')}.",
        )
    return ","


def _parse_number(column: LabelColumn, text: str, mark: str) -> float:
    whole, _, fraction = text.replace("−", "-").rstrip("%").strip().partition(mark)
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(\D\d{3})+", whole):
        whole = re.sub(r"(?<=\d)\D", "", whole)
    try:
        number = float(f"{whole}.{fraction}" if fraction else whole)
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or (mark == "," and "." in whole):
        raise column.refuse(
            text,
            f"is no number with {mark!r} as its decimal mark. Write all numbers in one way, "
            f"or name the mark with {setting('decimal', 'point' if mark == ',' else 'comma')}.",
        )
    return number


def convert_labels(column: LabelColumn, task: TaskSpec) -> list[Label | None]:
    """For each row one of the task's classes, or a score, or None where the row has no label."""
    classes = {_meaning(str(label), None): label for label in task.classes}
    converted: dict[str, Label | None] = {"": None}
    for text in dict.fromkeys(filter(None, column.texts)):
        if task.kind == "regression":
            if text not in column.numbers:
                raise column.refuse(text, "is not a number, and this task's labels are scores. Correct it.")
            converted[text] = column.numbers[text]
        elif (meaning := _meaning(text, column.numbers.get(text))) in classes:
            converted[text] = classes[meaning]
        else:
            hint = suggest(text, map(cell_text, task.classes))
            raise column.refuse(text, f"is not a class that the model is trained on. {hint}")
    return [converted[text] for text in column.texts]


def _meaning(text: str, number: float | None) -> str | float:
    """Equal for the spellings of one class: `Spam` and `spam`; or 1, `1.0`, `TRUE` and `yes`."""
    if number is not None:
        return number
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return float(text)
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
    return TRUTH.get(folded, folded)


def infer_task(column: LabelColumn, text_columns: Sequence[str], kind: str | None = None) -> TaskSpec:
    """The task that a label column poses. `kind` overrides the guess."""
    if kind not in (None, "binary", "multiclass", "regression"):
        raise SlothError(f"{kind!r} is no kind of task. Choose from: binary, multiclass, regression.")
    counts = Counter(filter(None, column.texts))
    classes = _classes(column, counts)
    if len(classes) < 2:
        found = f"only the value {classes[0]!r}" if classes else "no values"
        raise SlothError(
            f"The column {column.name} of {column.file} has {found}, so there is nothing to learn. "
            f"Add rows with other labels, or name another column with {setting('label', 'NAME')}."
        )
    task = TaskSpec("file", "regression", tuple(text_columns), column.name)
    kind = kind or _guess_kind(column, counts, len(classes))
    if kind == "regression":
        scores = [float(score) for score in convert_labels(column, task) if score is not None]
        return replace(task, low=min(scores), high=max(scores))
    if kind == "multiclass":
        return replace(task, kind="multiclass", classes=tuple(classes))
    if len(classes) > 2:
        raise SlothError(
            f"A binary task has two classes, and {column.name} has {len(classes):,}. "
            f"Pass {setting('kind', 'multiclass')}."
        )
    return replace(task, kind="binary", classes=_negative_first(*classes))


def _classes(column: LabelColumn, counts: Counter[str]) -> list[Label]:
    """The distinct labels in order, each in its commonest spelling."""
    spellings: dict[str | float, str] = {}
    for text, _ in counts.most_common():
        spellings.setdefault(_meaning(text, column.numbers.get(text)), text)
    texts = sorted(spellings.values(), key=str.casefold)
    # Codes such as 007 would not come back as they were written.
    if all(text in column.numbers and not re.match(r"0\d", text) for text in texts):
        numbers = sorted(column.numbers[text] for text in texts)
        return [int(number) for number in numbers] if all(n.is_integer() for n in numbers) else [*numbers]
    if [text.casefold() for text in texts] == ["false", "true"]:
        return [False, True]
    return [*texts]


def _guess_kind(column: LabelColumn, counts: Counter[str], class_count: int) -> Kind:
    if class_count == 2:
        return "binary"
    name = set(words(column.name))
    is_fractional = not all(number.is_integer() for number in column.numbers.values())
    stray = [text for text in counts if text not in column.numbers]
    are_scores = is_fractional or bool(name & SCORE_WORDS)
    if stray and sum(counts[text] for text in stray) < (0.5 if are_scores else 0.1) * counts.total():
        raise column.refuse(
            stray[0],
            "is not a number, as most of the column is. Correct it or leave it empty; "
            f"or if it is a class, pass {setting('kind', 'multiclass')}.",
        )
    if not stray and are_scores:
        return "regression"
    if not stray and class_count > MAX_INTEGER_CLASSES:
        are_classes = name & CLASS_WORDS and 2 * class_count <= counts.total()
        return "multiclass" if are_classes else "regression"
    if class_count > max(20, counts.total() / 2):
        raise SlothError(
            f"The column {column.name} of {column.file} has {class_count:,} different values in "
            f"{counts.total():,} rows, too many for classes. Name the label with {setting('label', 'NAME')}, "
            f"or insist with {setting('kind', 'multiclass')}."
        )
    return "multiclass"


def _negative_first(first: Label, second: Label) -> tuple[Label, Label]:
    """The sorted order, unless the words say which class is the negative one."""

    def negativity(label: Label, other: Label) -> int:
        own = words(str(label))
        negates = any("".join(own) == prefix + "".join(words(str(other))) for prefix in NEGATING_PREFIXES)
        is_negative, is_positive = bool(NEGATIVE_WORDS & set(own)), bool(POSITIVE_WORDS & set(own))
        return 4 * negates + 2 * is_negative - is_positive

    if isinstance(first, str) and negativity(second, first) > negativity(first, second):
        return second, first
    return first, second


def describe_kind(task: TaskSpec) -> str:
    if task.kind == "regression":
        return f"regression ({task.low:g} to {task.high:g})"
    if task.kind == "binary":
        return f"binary ({cell_text(task.classes[0])} or {cell_text(task.classes[1])}, the positive class)"
    may_be_ratings = len(task.classes) >= 5 and all(type(label) is int for label in task.classes)
    hint = "; for ordered ratings, consider kind regression" if may_be_ratings else ""
    return f"multiclass ({len(task.classes):,} classes{hint})"
