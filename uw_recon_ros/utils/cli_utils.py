"""Common code of `uw-recon` and `uw-recon-train`: settings as flags, errors as exit statuses."""

import argparse
import logging
import sqlite3
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

from ..errors import EngineError, InputError
from ..settings import TopicSettings, describe_valid_values

ENGINE_SETTINGS = ("backend", "models", "engine_cache")
SETTING_FIELDS = {spec.name: spec for spec in fields(TopicSettings)}


def add_setting_arguments(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    group = parser.add_argument_group("settings")
    for name in names:
        spec, value_type = SETTING_FIELDS[name], type(SETTING_FIELDS[name].default)
        default = ",".join(spec.default) if isinstance(spec.default, tuple) else spec.default
        help_text = spec.metadata["help"]
        options: dict[str, Any] = {"action": "store_true"}
        if value_type is not bool:
            options = {"type": str if value_type is tuple else value_type, "metavar": "X"}
            if default != "":
                help_text += f" ({describe_valid_values(spec)}; default: {default})"
        flag = f"--{name.replace('_', '-')}"
        group.add_argument(flag, default=spec.default, help=help_text, **options)


def parse_settings(arguments: argparse.Namespace) -> TopicSettings:
    return TopicSettings(
        **{name: x for name, x in vars(arguments).items() if name in SETTING_FIELDS}
    )


def run_with_error_handling(program: str, run: Callable[[], int]) -> int:
    """Return the exit status: that of `run`, 2 after an expected error, or 130 after Ctrl-C."""
    logging.basicConfig(format=f"{program}: %(message)s")
    logging.getLogger("uw_recon_ros").setLevel(logging.INFO)
    try:
        return run()
    except (InputError, EngineError, OSError, sqlite3.Error) as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        return 130
