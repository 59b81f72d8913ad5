"""The flags of `uw-recon process` that apply only to bags."""

import argparse

from ..errors import InputError
from ..recordings.processing.options import BagOptions

BAG_ARGUMENTS = {  # the metavar and help text, by `BagOptions` field
    "outputs": (
        "NAMES",
        "topics to add to a bag: all, or any of restored, inpainted, occlusion, navigation, "
        "preview and individual topic names (default: restored,inpainted,occlusion)",
    ),
    "stereo": (
        "LEFT,RIGHT",
        "the two topics of a stereo pair, or none (default: cameras named left and right)",
    ),
    "external_mask": (
        "[CAMERA=]TOPIC",
        "a topic of masks to fill, or none (default: external_mask in the camera's namespace)",
    ),
}


def format_flag(field_name: str) -> str:
    return f"--{field_name.replace('_', '-')}"


def add_bag_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("bags")
    for name, (metavar, help_text) in BAG_ARGUMENTS.items():
        group.add_argument(
            format_flag(name), action="append", default=[], metavar=metavar, help=help_text
        )


def parse_bag_options(args: argparse.Namespace) -> BagOptions:
    """Return the bag flags' values. Raises InputError if one is set for another input type."""
    from ..recordings.bag.file_layout import is_bag

    for name in BAG_ARGUMENTS:
        if getattr(args, name) and args.input.exists() and not is_bag(args.input):
            raise InputError(f"{format_flag(name)} requires a bag as input, not {args.input}")
    return BagOptions(**{name: tuple(getattr(args, name)) for name in BAG_ARGUMENTS})
