"""The manual's pages, and a reader who types in their examples.

Every `sh` and `python` block runs, in the page's order, unless `<!-- not run: WHY -->` stands above it.
A block whose first line is a comment that names a file is saved as that file.
"""

import multiprocessing
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

import torch
from helpers import ENVIRONMENT, run, start

from sloth.cli.app import main

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
BLOCK = re.compile(
    r"^(?P<skip><!-- not run: [^\n]+ -->\n)?```(?P<language>\w+)\n(?P<code>.*?)^```", re.M | re.S
)

# Forked from a server that has imported these, a command starts at once.
FORKS = multiprocessing.get_context("forkserver")
PRELOADED = [
    "sloth.cli",
    "sloth.train",
    "sloth.inference.model",
    "sloth.lightning",
    "sloth.reports.html",
    "sloth.inference.search.searcher",
    "sloth.training.results",
    "sloth.training.trainer",
    "sklearn.linear_model",
    "torch._dynamo",
]
CHEAPER = {"backbone=roberta-base": "backbone=bert-tiny", "seed=0,1,2": "seed=0,1"}


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def examples(page):
    blocks = BLOCK.finditer(text_of(page))
    return [
        (each["language"], each["code"]) for each in blocks if not each["skip"] and each["language"] != "text"
    ]


def shortcuts(words):
    """Keys that make a `sloth train` cheap. Few-shot runs and searches keep the default backbone."""
    names_backbone = any(word.startswith(("backbone=", "backbone.name=")) for word in words)
    is_plain = {"dataset=sts", "dataset.train=tickets.csv", "objective=mlm"} & set(words)
    keys = ["trainer.max_steps=3", "trainer.log_every_n_steps=1", "wandb.mode=disabled"]
    if is_plain and not names_backbone:
        keys.append("backbone=bert-tiny")
    if "dataset=sts" in words:
        keys.append("dataset.limit=32")
    return keys


class Reader:
    """Works in the current folder."""

    def __init__(self):
        self.names = {}  # that the Python examples defined
        self.printed = {}  # by command
        self.environment = os.environ | ENVIRONMENT
        self.export("PATH", str(Path(sys.executable).parent))
        self.server, self.address = None, None

    def follow(self, language, code):
        if "localhost:8080" in code:
            code = code.replace("localhost:8080", self.address)
        if named := re.match(r"(?:# @package .*\n)?# (\S+\.(?:py|yaml))\n", code):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, self.names)
        else:
            assert language == "sh"
            for line in filter(None, code.replace("\\\n", "").splitlines()):
                self.printed[line] = self.enter(line)

    def enter(self, line):
        words = [CHEAPER.get(word, word) for word in shlex.split(line, comments=True)]
        match words:
            case ["export", assignment]:
                return self.export(*assignment.split("="))
            case ["sloth", "serve", *_]:
                return self.serve(words)
            case ["sloth", "train", *_]:
                return self.fork([*words, *shortcuts(words)])
            case ["sloth", *_]:
                return self.fork(words)
        return run("bash", "-eo", "pipefail", "-c", line, env=self.environment).stdout

    def export(self, name, folder):
        self.environment[name] = os.pathsep.join(filter(None, [folder, self.environment.get(name)]))

    def serve(self, words):
        self.server = start(*words, "--port", 0, env=self.environment)
        said = self.server.stdout.readline()
        assert "http://127.0.0.1:" in said, said
        self.address = said.split("http://")[1].strip()

    def fork(self, words):
        with tempfile.TemporaryDirectory() as folder:
            stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
            process = FORKS.Process(target=_command, args=(words, self.environment, stdout, stderr))
            process.start()
            process.join()
            assert process.exitcode == 0, f"{shlex.join(words)}\n{stderr.read_text(encoding='utf-8')}"
            return stdout.read_text(encoding="utf-8")

    def close(self):
        if self.server:
            self.server.kill()
            self.server.communicate()


def _command(words, environment, stdout, stderr):
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    os.environ.clear()
    os.environ.update(environment)
    sys.path += filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv = words
    torch.set_num_threads(1)
    main()
