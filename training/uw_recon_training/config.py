"""The configuration of a training run: a YAML preset, then `key=value` overrides."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import yaml
from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from uw_recon_ros.errors import InputError
from uw_recon_ros.models import NETWORKS
from uw_recon_ros.utils.filesystem import expand_user_path

from .data.classes import ClassSelection

PRESET_DIRECTORY = Path(__file__).parent / "presets"
PRECISIONS = ("auto", "fp32", "fp16", "bf16")


@dataclass
class Config:
    """Field names are public: they are command-line keys, and checkpoints store them."""

    task: str = MISSING
    data: Any = MISSING  # dataset directory, or a list of them
    out: str = MISSING  # run directory
    split: str = ""  # prefix of the lists SPLIT-train.txt etc.; if empty, directories or 5%
    unpaired: str = ""  # restorer: additional images and videos without references
    extra_pairs: str = ""  # restorer: a second paired dataset, sampled with augment.extra_pairs
    taught: str = ""  # detector: pseudo-label directory written by `label` or `label-boxes`
    clear: str = ""  # detector: negatives, i.e. images and videos without occluders
    clear_split: str = ""
    shapes: str = ""  # inpainter: labeled dataset whose fish masks are used as holes
    shapes_split: str = ""
    # IDs, names or RRGGBB colors of the classes in a labeled dataset; detected if empty.
    fish_classes: list[str] = field(default_factory=list)
    diver_classes: list[str] = field(default_factory=list)
    init: str = ""  # initial weights: a bundle, a checkpoint, "default" or "random"
    freeze: bool = True  # detector: freeze the first and the depthwise layers; halves CPU step time
    network: dict[str, Any] = field(default_factory=dict)  # constructor keywords
    size: list[int] = MISSING  # input width and height
    loss: dict[str, float] = field(default_factory=dict)  # weight of each loss term
    augment: dict[str, float] = field(default_factory=dict)  # probability of each augmentation
    steps: int = 1_000_000
    minutes: float = 0.0  # time budget; the run ends at `steps` or `minutes`, whichever is first
    batch: int = 8
    lr: float = 1e-3
    muon: bool = False  # optimize the wide layers with Muon instead of AdamW
    betas: list[float] = field(default_factory=lambda: [0.9, 0.99])
    weight_decay: float = 0.03
    warm_up: int = 200  # steps
    cosine: bool = True  # cosine learning rate decay
    averaging: float = 0.999  # decay of the weights' EMA, which is validated and exported
    precision: str = "auto"  # or "fp32", "fp16" or "bf16"
    compile: bool = False  # torch.compile: faster steps after a slow start; needs a C++ compiler
    seed: int = 0
    workers: int = 0
    validate_every: int = 1000
    save_every: int = 250

    @property
    def is_fine_tuning(self) -> bool:
        """Whether `init` specifies a trained network."""
        return self.init not in ("", "random")

    @property
    def data_paths(self) -> list[str]:
        return [str(self.data)] if not isinstance(self.data, list) else list(map(str, self.data))

    @property
    def class_selection(self) -> ClassSelection:
        return ClassSelection(self.fish_classes, self.diver_classes)

    @property
    def input_size(self) -> tuple[int, int]:
        width, height = self.size
        return width, height


# These fields bypass YAML's types and OmegaConf's interpolation: 2024_05_02 is not a number.
CLASS_FIELDS = ("fish_classes", "diver_classes")
LIST_FIELDS = ("data", *CLASS_FIELDS)
PATH_FIELDS = (
    *("out", "split", "unpaired", "extra_pairs", "taught", "clear", "clear_split"),
    *("shapes", "shapes_split", "init"),
)
TEXT_FIELDS = (*LIST_FIELDS, *PATH_FIELDS)


def load_config(
    preset: str, overrides: Sequence[str] = (), resumed: Config | None = None
) -> Config:
    """Return the validated configuration. `preset` is a built-in name or a YAML file's path.

    A `resumed` run keeps its own `loss` and `augment`, in case a built-in preset's have changed.
    """
    path = Path(preset) if Path(preset).is_file() else PRESET_DIRECTORY / f"{preset}.yaml"
    if not path.is_file():
        names = ", ".join(sorted(file.stem for file in PRESET_DIRECTORY.glob("*.yaml")))
        raise InputError(f"preset is {preset!r}; expected a YAML file or one of {names}")
    entries = read_preset(path)
    if resumed and path.parent == PRESET_DIRECTORY:
        entries = [entry for entry in entries if entry.key not in ("loss", "augment")]
        entries += [Entry(resumed.out, key, getattr(resumed, key)) for key in ("loss", "augment")]
    values, texts = OmegaConf.structured(Config(data="", out="")), {}
    for source, key, value in (*entries, *map(parse_override, overrides)):
        try:
            if key in TEXT_FIELDS:
                texts[key] = convert_text(key, value)
            else:  # mappings are merged, except that an empty one clears its field
                OmegaConf.update(values, key, value, merge=value != {})
        except (OmegaConfBaseException, TypeError, ValueError) as error:
            raise InputError(f"{source}: {str(error).splitlines()[0]}") from error
    try:
        config = replace(cast(Config, OmegaConf.to_object(values)), **texts)
    except OmegaConfBaseException as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from error
    validate_config(config)
    return config


class Entry(NamedTuple):
    source: str  # a preset's line or an override, for error messages
    key: str
    value: Any


def read_preset(path: Path) -> list[Entry]:
    try:
        loader = yaml.SafeLoader(path.read_bytes())
        document = loader.get_single_node()
        if not isinstance(document, yaml.MappingNode):
            raise InputError(f"{path} is not a preset; expected lines of `key: value`")
        entries: dict[str, Entry] = {}
        for key_node, node in document.value:
            key, source = str(key_node.value), f"{path}, line {key_node.start_mark.line + 1}"
            if key in entries:
                raise InputError(f"{source}: {key} is set twice")
            value = (
                get_node_text(node) if key in TEXT_FIELDS else loader.construct_object(node, True)
            )
            entries[key] = Entry(source, key, value)
    except yaml.MarkedYAMLError as error:
        marks = {error.context_mark: error.context, error.problem_mark: error.problem}
        messages = (f"line {mark.line + 1}: {text}" for mark, text in marks.items() if mark)
        raise InputError(f"{path}, {'; '.join(messages)}") from error
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 text; save it with the UTF-8 encoding") from error
    return list(entries.values())


def get_node_text(node: yaml.Node | None) -> Any:
    """Return a scalar as it was typed, or a list of those. Null is "", and a mapping is None."""
    if node is None or node.tag.endswith(":null"):
        return ""
    if isinstance(node, yaml.SequenceNode):
        return [x.value if isinstance(x, yaml.ScalarNode) else None for x in node.value]
    return node.value if isinstance(node, yaml.ScalarNode) else None


def parse_override(override: str) -> Entry:
    key, separator, text = override.partition("=")
    if not separator:
        raise InputError(f"argument is {override!r}; expected key=value")
    is_list = key in LIST_FIELDS and text.startswith("[") and text.endswith("]")
    is_quoted = len(text) > 1 and text[0] == text[-1] in "'\""
    try:
        if key not in TEXT_FIELDS:
            return Entry(override, key, yaml.safe_load(text))
        if (is_list or is_quoted) and not os.path.exists(text):
            return Entry(override, key, get_node_text(yaml.compose(text, yaml.SafeLoader)))
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{override}: {getattr(error, 'problem', error)}") from error
    return Entry(override, key, text)


def convert_text(key: str, value: Any) -> Any:
    """Return the value of one of TEXT_FIELDS, with `~` expanded in a path."""
    if key in CLASS_FIELDS and isinstance(value, str):
        value = [item for item in value.split(",") if item]
    if key in LIST_FIELDS and isinstance(value, list) and all(value):
        return value if key in CLASS_FIELDS else [convert_text(key, item) for item in value]
    if not isinstance(value, str):
        raise InputError(f"{key} is not text{' or a list of texts' * (key in LIST_FIELDS)}")
    return str(expand_user_path(value, key)) if value.startswith("~") else value


def validate_config(config: Config) -> None:
    for name in ("data", "out"):
        if not getattr(config, name):
            raise InputError(f"{name} is not set; expected {name}=DIRECTORY")
    if config.task not in NETWORKS:
        raise InputError(f"task is {config.task!r}; expected one of {', '.join(NETWORKS)}")
    if len(config.size) != 2 or any(side <= 0 or side % 32 for side in config.size):
        raise InputError(f"size is {config.size}; expected [width, height] in multiples of 32")
    if config.precision not in PRECISIONS:
        raise InputError(
            f"precision is {config.precision!r}; expected one of {', '.join(PRECISIONS)}"
        )
    for name in ("steps", "batch", "warm_up", "validate_every", "save_every"):
        if (value := getattr(config, name)) < 1:
            raise InputError(f"{name} is {value}; expected at least 1")
    for name, probability in config.augment.items():
        if not 0 <= probability <= 1:
            raise InputError(f"augment.{name} is {probability}; expected a value from 0 to 1")
    if config.task != "detector" and not any(config.loss.values()):
        raise InputError(f"loss is {config.loss}; expected a term with a nonzero weight")
