"""Overrides as users type them: keeping their text from Hydra's grammar, and explaining mistakes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sloth.console import notice
from sloth.errors import SlothError, suggest
from sloth.files import conf_dir
from sloth.runs.reading import flatten

GROUPS = ("model", "backbone", "dataset", "head", "reg", "aux", "experiment")
# Their values are users' own text, in which Hydra's grammar must not see anything.
TEXT_KEYS = {
    *("output_dir", "init_from", "backbone.name", "aux.distill.teacher", "hydra.sweep.dir", "hydra.run.dir"),
    *(f"dataset.{key}" for key in ("train", "dev", "test", "path", "text", "label", "sheet")),
    *(f"wandb.{key}" for key in ("project", "entity", "group", "name", "tags")),
}
CHARACTER_KEYS = {"dataset.separator", "dataset.decimal"}  # in which even a comma is text
# They take new keys without Hydra's `+`, and known ones with it.
OPEN_SECTIONS = ("optim.task_lr.", "dataset.weights.", "callbacks.", "loggers.")


def protect(overrides: Sequence[str], *, is_sweep: bool = False) -> list[str]:
    """Rewrite overrides as the user meant them."""
    # A section that is given a class takes that class's arguments.
    classes = (re.match(r"\+*([\w.]+\.)_target_=", override) for override in overrides)
    open_sections = (*OPEN_SECTIONS, *(found[1] for found in classes if found))
    return [_protect(override, open_sections, is_sweep) for override in overrides]


def _protect(override: str, open_sections: tuple[str, ...], is_sweep: bool) -> str:
    key, equals, value = override.partition("=")
    if not equals or key.startswith(("-", "~")):
        return override
    name = key.lstrip("+")
    if name == "hydra.run.dir" or (name == "output_dir" and is_sweep):
        key = name = "hydra.sweep.dir" if is_sweep else "output_dir"
    if name.startswith(open_sections) or key.startswith("+trainer."):  # a habit from other Lightning apps
        key = f"++{name}"
    if name in TEXT_KEYS | CHARACTER_KEYS and value != "null" and not _is_hydra_syntax(value):
        if name in TEXT_KEYS and value.startswith("[") and value.endswith("]"):
            items = [item.strip() for item in value[1:-1].split(",") if item.strip()]
            value = f"[{','.join(item if _is_hydra_syntax(item) else quote(item) for item in items)}]"
        elif name in TEXT_KEYS and is_sweep and not name.startswith("hydra."):
            value = ",".join(item if item == "null" else quote(item) for item in value.split(","))
        else:
            value = quote(value)
    return f"{key}={value}"


def quote(text: str) -> str:
    # Backslashes are special only before a quote, and at the end.
    escaped = re.sub(r"(\\*)('|$)", lambda found: found[1] * 2 + ("\\'" if found[2] else ""), text)
    return f"'{escaped}'"


def literal(text: str) -> str:
    """Text in which OmegaConf finds nothing to interpolate."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _is_hydra_syntax(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def mention_overruled_presets(plain: dict[str, Any], overrides: Sequence[str]) -> None:
    """In Hydra an experiment's keys beat a preset's, even one that the user typed."""
    typed = dict(override.lstrip("+~").partition("=")[::2] for override in overrides)
    values = flatten(plain)
    for group in GROUPS[:-1] if "experiment" in typed else ():
        if (file := conf_dir() / group / f"{typed.get(group)}.yaml").is_file():
            own = flatten({group: OmegaConf.to_container(OmegaConf.load(file))})
            lost = [
                key
                for key in own.keys() & values.keys() - typed.keys()
                if own[key] != values[key] and "$" not in str(own[key])
            ]
            if lost:
                keys = " ".join(f"{key}={values[key]}" for key in sorted(lost))
                notice(
                    f"The experiment sets {keys} over {group}={typed[group]}. Name those keys to change them."
                )


@contextmanager
def hydra_errors() -> Iterator[None]:
    """Put Hydra's and OmegaConf's complaints in our words."""
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").rpartition("/")
        hint = suggest(option, error.options) if error.options else ""
        raise SlothError(f"There is no {group or 'config'} named {option}. {hint}") from None
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([\w.]+)'", str(error)):
            raise SlothError(_unknown_key(unknown[1])) from None
        if "missing EQUAL" in str(error):
            raise SlothError(
                "Bad override: each is KEY=VALUE. For a file, use dataset=file dataset.train=FILE."
            ) from None
        cause = f" ({str(error.__cause__).splitlines()[0]})" if error.__cause__ else ""
        raise SlothError(f"Bad override: {str(error).strip().split('See https')[0].strip()}{cause}") from None


def _unknown_key(key: str) -> str:
    owners: dict[str, str | None] = dict.fromkeys(GROUPS)
    for file in [conf_dir() / "config.yaml", *sorted(conf_dir().glob("*/*.yaml"))]:
        group = file.parent.name if file.parent.name in GROUPS[:-1] else None
        content: Any = OmegaConf.to_container(OmegaConf.load(file))
        for name in flatten({group: content} if group else content):
            owners.setdefault(name, group and f"{group}={file.stem}")
    if owners.get(key):
        return f"The key {key} belongs to a preset that this run does not use. Add {owners[key]}."
    word = key.rpartition(".")[2].replace("learning_rate", "lr")
    if alike := [name for name in owners if re.search(rf"\.(max_)?{re.escape(word)}$", name)]:
        return f"There is no key {key}. Did you mean {alike[0]}?"
    close = suggest(key, owners)
    return f"There is no key {key}. {close if close.startswith('Did') else 'See them all with --help.'}"
