"""bm25s must not start JAX, which would take most of a GPU's memory."""

import sys

from helpers import run

SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
from sloth.data.language import language_code
from sloth.inference.search.lexical import Bm25

assert language_code(["the cat is on the mat"]) == "en"
assert Bm25(["a dog", "a cat"]).search(["cat"], 1)[0].indices.tolist() == [1]
assert not any(name.split(".")[0] == "jax" for name in sys.modules)
import jax
"""


def test_jax_is_not_imported_but_still_can_be(tmp_path):
    (tmp_path / "jax").mkdir()
    (tmp_path / "jax/__init__.py").write_text("print('JAX has started')")
    (tmp_path / "jax/lax.py").write_text("def top_k(*arguments): pass")
    assert run(sys.executable, "-c", SCRIPT, tmp_path).stdout == "JAX has started\n"
