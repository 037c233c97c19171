"""Which labels are one class, in what form and order the classes come back, and which a label is."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from contextlib import suppress
from decimal import Decimal

from sloth.data.labels.column import LabelColumn, label_texts
from sloth.data.labels.numbers import Numbers, read_numbers
from sloth.data.tables import cell_text
from sloth.data.tables.names import words
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.labels import JOINER, Class

CODE = re.compile(r"0\d.*|\d+[eE]\d+|.*%")  # 007, 2E1 and 5% would not come back from a number
MAX_DIGITS = 100
TRUTH = {"true": 1, "false": 0, "yes": 1, "no": 0}
NEGATIVE_WORDS = {
    *("no", "n", "not", "non", "false", "f", "0", "negative", "neg", "bad", "different", "distinct"),
    *("unique", "ham", "none", "other", "nein", "falsch", "faux", "falso", "negativ", "negativo", "нет"),
    "reject",
}
NEGATING_PREFIXES = ("not", "non", "no", "un", "in", "ir", "dis", "mis")
POSITIVE_WORDS = {"yes", "y", "true", "positive", "pos", "good", "duplicate", "same", "match", "spam"}


def meaning(text: str, number: Decimal | None = None) -> Hashable:
    """Equal for Spam and spam, and for 1, 1.0 and yes; but not for 01 and 1, or 1.1 and 1.10."""
    folded = text if text.isascii() else unicodedata.normalize("NFKC", text)
    folded = " ".join(folded.casefold().split()).strip('"').removesuffix(".")
    if number is None and re.fullmatch(r"-?\d+(\.\d\d?)?", folded):
        number = Decimal(folded)
    if number is None or CODE.fullmatch(folded):
        return TRUTH.get(folded, folded)
    return int(number) if is_whole(number) else str(number)


def is_whole(number: Decimal) -> bool:
    return number.adjusted() < MAX_DIGITS and number == number.to_integral_value()


def _class_numbers(column: LabelColumn) -> Numbers:
    """Classes need no decimal mark to be settled: where it is in doubt, they stay text."""
    with suppress(SlothError):
        return read_numbers(column)
    return {}


def count_classes(column: LabelColumn, most: int | None = None) -> int:
    """Up to `most`: a column of scores may have as many as it has rows."""
    numbers = _class_numbers(column)
    meanings: set[Hashable] = set()
    for text in column.counts:
        meanings.add(meaning(text, numbers.get(text)))
        if len(meanings) == most:
            break
    return len(meanings)


def check_varies(column: LabelColumn) -> None:
    if count_classes(column, most=2) < 2:
        raise nothing_to_learn(column, find_classes(column))


def nothing_to_learn(column: LabelColumn, values: Sequence[object]) -> SlothError:
    found = f"only the value {values[0]!r}" if values else "no values"
    return SlothError(
        f"The column {column.name} of {column.table.name} has {found}, so there is nothing to learn. "
        f"Add rows with other labels, or name another column with {setting('label', 'NAME')}."
    )


def find_classes(column: LabelColumn) -> list[Class]:
    """The distinct labels in order, each in its commonest spelling."""
    numbers = _class_numbers(column)
    spellings: dict[Hashable, str] = {}
    for text, _ in column.counts.most_common():
        spellings.setdefault(meaning(text, numbers.get(text)), text)
    texts = sorted(spellings.values(), key=str.casefold)
    if all(text in numbers for text in texts):
        texts.sort(key=numbers.__getitem__)
        if all(isinstance(key, int) for key in spellings):
            return [int(numbers[text]) for text in texts]
        if {meaning(repr(float(numbers[text]))) for text in texts} == set(spellings):
            return [float(numbers[text]) for text in texts]
    if [text.casefold() for text in texts] == ["false", "true"]:
        return [False, True]
    return [*texts]


def negative_first(first: Class, second: Class) -> tuple[Class, Class]:
    """The sorted order, unless the words say which class is the negative one."""

    def negativity(label: Class, other: Class) -> int:
        own = words(str(label))
        negates = any("".join(own) == prefix + "".join(words(str(other))) for prefix in NEGATING_PREFIXES)
        is_negative, is_positive = bool(NEGATIVE_WORDS & set(own)), bool(POSITIVE_WORDS & set(own))
        return 4 * negates + 2 * is_negative - is_positive

    if isinstance(first, str) and negativity(second, first) > negativity(first, second):
        return second, first
    return first, second


def match_classes(column: LabelColumn, classes: Sequence[Class], refuses: bool = True) -> dict[str, Class]:
    """The class of each label, among those of a task. Unless it `refuses` one, that is left out."""
    names = {label: JOINER.join(sorted(label_texts(label) or ())) for label in classes}
    # The task's classes are read as the file's labels are, so that both have one idea of a number.
    typed = {name for label, name in names.items() if not isinstance(label, str)}
    own = LabelColumn(column.table, column.name, list(names.values()), column.decimal, typed)
    own_numbers, numbers = _class_numbers(own), _class_numbers(column)
    by_meaning = {meaning(name, own_numbers.get(name)): label for label, name in names.items()}
    by_name = {name: label for label, name in names.items()}
    matched: dict[str, Class] = {}
    firsts: dict[Class, str] = {}
    for text, _ in column.counts.most_common():
        found = by_name.get(text, by_meaning.get(meaning(text, numbers.get(text))))
        if found is not None:
            matched[text] = found
            if firsts.setdefault(found, text) != text and not (text in numbers and firsts[found] in numbers):
                column.table.doubt(f"took {text!r} and {firsts[found]!r} for one class")

    # A spreadsheet saves 01 as 1, and may save 0.5 as 0.50. That is safe to undo if only one class fits.
    unused = {label: own_numbers.get(name) for label, name in names.items() if label not in firsts}
    for text in [text for text in column.counts if text not in matched]:
        fitting = [label for label, number in unused.items() if text in numbers and number == numbers[text]]
        if len(fitting) != 1 and not (refuses or text in column.listed):
            continue
        if len(fitting) != 1:
            raise _no_class(column, text, classes)
        column.table.doubt(f"took {text} for the class {fitting[0]}")
        matched[text] = fitting[0]
        del unused[fitting[0]]
    return matched


def _no_class(column: LabelColumn, text: str, classes: Sequence[Class]) -> SlothError:
    if text in column.listed:
        return column.refuse(text, "is several labels, and the model gives one to each row. Keep one.")
    return column.refuse(
        text,
        f"is not a class that the model is trained on. {suggest(text, map(cell_text, classes))} "
        f"If it means no label, pass {setting('missing', [text])}.",
    )
