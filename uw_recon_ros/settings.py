"""Every setting, declared once. ROS parameters, flags and the manual are generated from here."""

import re
from array import array
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, TypeVar

from .errors import InputError

T = TypeVar("T")
BACKENDS = ("auto", "tensorrt", "cuda", "cpu")
OCCLUDERS = ("fish", "bubbles", "snow", "fouling")
NAMESPACE_PATTERN = re.compile(r"/?[A-Za-z_]\w*(/[A-Za-z_]\w*)*/?", re.ASCII)


def define_setting(
    default: T,
    help: str,
    *,
    limits: tuple[float, float] | None = None,
    choices: tuple[Any, ...] = (),
    live: bool = True,
) -> T:
    """Return a dataclass field. `live` is whether a running node accepts a change to it."""
    return field(
        default=default, metadata={"help": help, "limits": limits, "choices": choices, "live": live}
    )


def describe_valid_values(spec: Field[Any]) -> str:
    limits, choices = spec.metadata["limits"], ", ".join(map(str, spec.metadata["choices"]))
    if isinstance(spec.default, tuple):
        return f"none, or any of {choices}" if choices else "a list of names"
    if limits:
        noun = "an integer" if isinstance(spec.default, int) else "a number"
        return f"{noun} from {limits[0]} to {limits[1]}"
    if choices:
        return f"one of {choices}"
    return "true or false" if isinstance(spec.default, bool) else "a path"


def validate_setting(spec: Field[Any], raw_value: Any) -> Any:
    """Return `raw_value` converted to the setting's type, or raise InputError."""
    value_type: Any = type(spec.default)
    limits, choices = spec.metadata["limits"], spec.metadata["choices"]
    value = fspath(raw_value) if isinstance(raw_value, PathLike) else raw_value
    if value_type is tuple:
        # "none" and "" stand for an empty list, which ROS may also pass as a numeric array.
        names = value.split(",") if isinstance(value, str) else value
        names = list(names) if isinstance(names, array) else names
        valid = isinstance(names, list | tuple | set) and all(isinstance(n, str) for n in names)
        if valid:
            value = tuple(dict.fromkeys(n.strip() for n in names if n.strip() not in ("", "none")))
            valid = not choices or set(value) <= set(choices)
    else:
        expected_type: type = {int: Integral, float: Real}.get(value_type, value_type)
        valid = isinstance(value, expected_type) and isinstance(value, bool) == (value_type is bool)
        valid = valid and (not choices or value in choices)
        valid = valid and (not limits or limits[0] <= value <= limits[1])
    if not valid:
        raise InputError(f"{spec.name} must be {describe_valid_values(spec)}, not {raw_value!r}")
    return value_type(value)


@dataclass(frozen=True)
class Settings:
    """The settings of `Pipeline`. An invalid value raises InputError."""

    backend: str = define_setting(
        "auto",
        "Inference backend. `auto` selects the first available one.",
        choices=BACKENDS,
        live=False,
    )
    models: str = define_setting(
        "", "Model bundle directory. Empty: the default bundle.", live=False
    )
    engine_cache: str = define_setting(
        "",
        "Directory for built engines. Empty: `uw_recon_ros` in the user's cache directory.",
        live=False,
    )
    strength: float = define_setting(
        1.0,
        "Restoration strength. 0: off. Above 1: extra contrast and brightness, for turbid water.",
        limits=(0, 2),
    )
    occluders: tuple[str, ...] = define_setting(
        ("fish", "bubbles", "snow"), "Occluder types to detect and inpaint.", choices=OCCLUDERS
    )
    min_confidence: float = define_setting(
        0.95,
        "Minimum peak detector confidence of a new region. Fast motion raises the confidence.",
        limits=(0.5, 1),
    )
    min_occlusion: float = define_setting(
        0.001,
        "Minimum area of a new fish or bubble region, as a fraction of the frame.",
        limits=(0, 1),
    )
    max_occlusion: float = define_setting(
        0.5,
        "Maximum fraction of a frame to inpaint. Above it, the frame is `blocked` and not filled.",
        limits=(0, 1),
    )
    fill_margin: float = define_setting(
        0.012,
        "Margin to inpaint around a detected region, as a fraction of the frame's width.",
        limits=(0, 0.1),
    )
    max_memory_age: float = define_setting(
        8.0,
        "Maximum age, in seconds, of earlier frames that are used to fill a hole. 0: none is used. "
        "Frames older than 1 s are used only while the camera is nearly stationary.",
        limits=(0, 10),
    )
    colour_smoothing: float = define_setting(
        3.0,
        "Seconds over which the colour correction is averaged in a static scene. 0: no smoothing.",
        limits=(0, 60),
    )
    protect_mask: str = define_setting(
        "",
        "Mask image. White (hull, arm, overlay) is excluded from inpainting and colour estimation.",
    )
    protect_masks: tuple[str, ...] = define_setting(
        (), "Per-camera overrides of `protect_mask`, each as `CAMERA=IMAGE`."
    )
    bit_depth: int = define_setting(
        0,
        "Significant bits of a 16-bit camera. 0: infer them from its values, ignoring outliers.",
        choices=(0, 8, 10, 12, 14, 16),
    )

    def __post_init__(self) -> None:
        for spec in fields(self):
            object.__setattr__(self, spec.name, validate_setting(spec, getattr(self, spec.name)))
        paths = self.protect_masks_by_camera
        if len(paths) < len(self.protect_masks) or not all((*paths, *paths.values())):
            entries = list(self.protect_masks)
            raise InputError(f"protect_masks must be one CAMERA=IMAGE per camera, not {entries}")

    @property
    def protect_masks_by_camera(self) -> dict[str, str]:
        """`protect_masks`, as a mapping from camera name to image path."""
        return dict(entry.partition("=")[::2] for entry in self.protect_masks)


@dataclass(frozen=True)
class TopicSettings(Settings):
    """The additional settings of the node and of bag processing."""

    inpainted_always: bool = define_setting(
        False, "Publish `inpainted/image` for every frame, not only for occluded ones."
    )
    jpeg_quality: int = define_setting(
        90, "JPEG quality of the compressed outputs.", limits=(1, 100)
    )
    output_encoding: str = define_setting(
        "bgr8",
        "Encoding of the raw colour outputs. Those of a mono camera are always `mono8`.",
        choices=("bgr8", "rgb8"),
        live=False,
    )
    preview_width: int = define_setting(
        480, "Maximum width of `preview/image/compressed`, in pixels.", limits=(64, 1920)
    )
    preview_rate: float = define_setting(
        5.0, "Maximum rate of `preview/image/compressed`, in Hz.", limits=(0.1, 60)
    )
    preview_view: str = define_setting(
        "restored",
        "Content of the preview. `side_by_side`: restored with the tracks' boxes, and inpainted.",
        choices=("restored", "inpainted", "navigation", "side_by_side"),
    )
    stereo_tolerance: float = define_setting(
        0.005,
        "Maximum difference, in seconds, between the stamps of a stereo pair.",
        limits=(0, 0.1),
    )


@dataclass(frozen=True)
class NodeSettings(TopicSettings):
    """The additional settings of the node alone."""

    transport: str = define_setting(
        "raw",
        "Subscribe to `image_raw`, or to `image_raw/compressed`.",
        choices=("raw", "compressed"),
        live=False,
    )
    cameras: tuple[str, ...] = define_setting(
        (), "Namespaces with one camera each. All cameras use the same engines.", live=False
    )
    stereo: bool = define_setting(
        False,
        "The two `cameras` are a stereo pair, with the same colour correction and skipped frames.",
        live=False,
    )
    mask_timeout: float = define_setting(
        0.1,
        "Seconds to wait for a frame's `external_mask`, while that topic has a publisher.",
        limits=(0, 0.9),
    )
    stall_timeout: float = define_setting(
        20.0,
        "Watchdog timeout, in seconds, for one frame. On expiry the node exits, to be respawned.",
        limits=(1, 3600),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        valid_names = {
            name.rstrip("/") for name in self.cameras if NAMESPACE_PATTERN.fullmatch(name)
        }
        if len(valid_names) < len(self.cameras):
            expected = "distinct ROS names, such as front or stereo/left"
            raise InputError(f"cameras must be {expected}, not {list(self.cameras)}")
        if self.stereo and len(self.cameras) != 2:
            raise InputError(f"stereo needs exactly two cameras, not {list(self.cameras)}")


def format_settings_table() -> str:
    """Return the Markdown table of settings for docs/interface.md."""
    rows = ["| Setting | Default | Values | Meaning |", "|---|---|---|---|"]
    for spec in fields(NodeSettings):
        value = ",".join(spec.default) if isinstance(spec.default, tuple) else str(spec.default)
        default = f"`{value.lower()}`" if value else ""
        meaning = spec.metadata["help"] + ("" if spec.metadata["live"] else " Set at startup only.")
        rows.append(f"| `{spec.name}` | {default} | {describe_valid_values(spec)} | {meaning} |")
    return "\n".join(rows)
