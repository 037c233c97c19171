"""Finding the classes of a label column, and matching a column's labels to known classes."""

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
    """Compute a key that is equal for all spellings of one class.

    It is equal for Spam and spam, and for 1, 1.0 and yes. It differs for 01 and 1, and for 1.1 and 1.10.

    Args:
        text: A label as the file spells it.
        number: The label's value, if it has been read as a number.

    Returns:
        An int for a whole number or a truth value, and otherwise a normalized string.
    """
    folded = unicodedata.normalize("NFKC", text)
    folded = " ".join(folded.casefold().split()).strip('"').removesuffix(".")
    if number is None and re.fullmatch(r"-?\d+(\.\d\d?)?", folded):
        number = Decimal(folded)
    if number is None or CODE.fullmatch(folded):
        return TRUTH.get(folded, folded)
    if is_whole(number):
        return int(number)
    return str(number)


def is_whole(number: Decimal) -> bool:
    """Return whether a number is an integer, and small enough to be converted to one."""
    return number.adjusted() < MAX_DIGITS and number == number.to_integral_value()


def _class_numbers(column: LabelColumn) -> Numbers:
    """Read the labels that are numbers. If their decimal mark is in doubt, treat them all as text."""
    with suppress(SlothError):
        return read_numbers(column)
    return {}


def count_classes(column: LabelColumn, most: int | None = None) -> int:
    """Count a column's different classes. Stopping at `most` saves time on a column of scores."""
    numbers = _class_numbers(column)
    meanings: set[Hashable] = set()
    for text in column.counts:
        meanings.add(meaning(text, numbers.get(text)))
        if len(meanings) == most:
            break
    return len(meanings)


def check_varies(column: LabelColumn) -> None:
    """Raise a `SlothError` unless the column has at least two different labels."""
    if count_classes(column, most=2) < 2:
        raise nothing_to_learn(column, find_classes(column))


def nothing_to_learn(column: LabelColumn, values: Sequence[object]) -> SlothError:
    """Make the error for a label column that has fewer than two different values."""
    found = f"only the value {values[0]!r}" if values else "no values"
    return SlothError(
        f"The column {column.name} of {column.table.name} has {found}, so there is nothing to learn. "
        f"Add rows with other labels, or name another column with {setting('label', 'NAME')}."
    )


def find_classes(column: LabelColumn) -> list[Class]:
    """List a column's classes, each in its commonest spelling.

    Args:
        column: The file's labels.

    Returns:
        The classes. If all are numbers they are sorted by value, and otherwise by the alphabet. They are
        ints, floats or booleans where that loses nothing of their spelling, and otherwise strings.
    """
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
    return list(texts)


def negative_first(first: Class, second: Class) -> tuple[Class, Class]:
    """Order a binary task's two classes so that the negative one is first, if their words say which it is."""
    if isinstance(first, str) and _negativity(second, first) > _negativity(first, second):
        return second, first
    return first, second


def _negativity(label: Class, other: Class) -> tuple[bool, bool, bool]:
    """Collect the signs that a label is the negative one of two, the strongest sign first."""
    label_words = words(str(label))
    other_joined = "".join(words(str(other)))
    negates_other = any("".join(label_words) == prefix + other_joined for prefix in NEGATING_PREFIXES)
    has_negative_word = not NEGATIVE_WORDS.isdisjoint(label_words)
    lacks_positive_word = POSITIVE_WORDS.isdisjoint(label_words)
    return negates_other, has_negative_word, lacks_positive_word


def match_classes(column: LabelColumn, classes: Sequence[Class], refuses: bool = True) -> dict[str, Class]:
    """Match each of a column's labels to one of a task's classes.

    Args:
        column: The file's labels.
        classes: The task's classes.
        refuses: Whether a label of no class is an error. Otherwise it is left out of the result.

    Returns:
        The class of each label, by the label's text.

    Raises:
        SlothError: If a cell lists several labels, or with `refuses` if it is none of the classes.
    """
    names = {label: JOINER.join(sorted(label_texts(label) or ())) for label in classes}
    # The task's classes are read as the file's labels are, so that both have one idea of a number.
    typed = {name for label, name in names.items() if not isinstance(label, str)}
    class_column = LabelColumn(column.table, column.name, list(names.values()), column.decimal, typed)
    class_numbers = _class_numbers(class_column)
    numbers = _class_numbers(column)
    by_meaning = {meaning(name, class_numbers.get(name)): label for label, name in names.items()}
    by_name = {name: label for label, name in names.items()}

    matched: dict[str, Class] = {}
    commonest_spellings: dict[Class, str] = {}
    for text, _ in column.counts.most_common():
        label = by_name.get(text, by_meaning.get(meaning(text, numbers.get(text))))
        if label is None:
            continue
        matched[text] = label
        commonest = commonest_spellings.setdefault(label, text)
        if commonest != text and not (text in numbers and commonest in numbers):
            column.table.doubt(f"took {text!r} and {commonest!r} for one class")

    # A spreadsheet saves 01 as 1, and may save 0.5 as 0.50. That is safe to undo if only one class fits.
    unused = {
        label: class_numbers.get(name) for label, name in names.items() if label not in commonest_spellings
    }
    unmatched = [text for text in column.counts if text not in matched]
    for text in unmatched:
        fitting = [label for label, number in unused.items() if text in numbers and number == numbers[text]]
        if len(fitting) == 1:
            column.table.doubt(f"took {text} for the class {fitting[0]}")
            matched[text] = fitting[0]
            del unused[fitting[0]]
        elif refuses or text in column.listed:
            raise _unknown_class_error(column, text, classes)
    return matched


def _unknown_class_error(column: LabelColumn, text: str, classes: Sequence[Class]) -> SlothError:
    if text in column.listed:
        return column.refuse(text, "is several labels, and the model gives one to each row. Keep one.")
    return column.refuse(
        text,
        f"is not a class that the model is trained on. {suggest(text, map(cell_text, classes))} "
        f"If it means no label, pass {setting('missing', [text])}.",
    )
