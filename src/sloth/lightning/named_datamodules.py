"""The data sets of the papers that sloth follows.

A new data set needs only an entry in `SOURCES` of `sloth/data/datasets/catalog.py` and a preset in
conf/dataset/, since `SlothDataModule` serves any of them. A class of its own is optional. To give it one,
subclass `SlothDataModule` here, export the class in `sloth/lightning/__init__.py`, and name it in the
preset's `_target_`.

All of them take the keyword arguments of `SlothDataModule`, such as `batch_size` and `limit`. Their
`prepare_data` downloads the files to `$SLOTH_DATA_DIR` or the user's cache, and their `setup` reads them.
"""

from sloth.lightning.data import SlothDataModule


class SSTDataModule(SlothDataModule):
    """The Stanford Sentiment Treebank (Socher et al., 2013): sentences from film reviews.

    The task, `sst`, is to put a sentence into one of five classes, from 0 (negative) to 4 (positive). There
    are 8,544 train, 1,101 dev and 2,210 test sentences. The test split has no labels.

    Example:
        >>> data = SSTDataModule(batch_size=64)
        >>> module = CrossEncoderModule(data.tasks, backbone="bert-base")
    """

    presets = ("sst",)


class CFIMDBDataModule(SlothDataModule):
    """IMDB film reviews, as selected for Stanford's CS224N course.

    The task, `cfimdb`, is to say whether a review is negative (0) or positive (1). There are 1,707 train,
    245 dev and 488 test reviews. The test split has no labels. A review has over 200 tokens on average, so
    a step costs far more than one on the other data sets.
    """

    presets = ("cfimdb",)


class QuoraDataModule(SlothDataModule):
    """Quora Question Pairs, in the split of Stanford's CS224N course.

    The task, `quora`, is to say whether two questions ask the same thing (1) or not (0). Their order does
    not matter. There are 283,010 train, 40,429 dev and 80,859 test pairs. The test split has no labels.
    """

    presets = ("quora",)


class STSDataModule(SlothDataModule):
    """The STS Benchmark (Cer et al., 2017), in the split of Stanford's CS224N course.

    The task, `sts`, is to score how alike two sentences are in meaning, from 0 (unrelated) to 5
    (equivalent). Their order does not matter. There are 6,040 train, 863 dev and 1,725 test pairs. The test
    split has no labels.
    """

    presets = ("sts",)


class SICKDataModule(SlothDataModule):
    """SICK, Sentences Involving Compositional Knowledge (Marelli et al., 2014; CC BY-NC-SA 3.0).

    There are 4,500 train, 500 dev and 4,927 test pairs, all with labels for two tasks. The default, `sick`,
    is to score how related two sentences are, from 1 to 5. `SICKDataModule("sick_entailment")` serves the
    other: whether the first sentence entails the second, contradicts it, or is neutral.
    """

    presets = ("sick", "sick_entailment")
