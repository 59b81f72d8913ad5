"""The mapping from a dataset's own classes to fish, divers and background."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uw_recon_ros.errors import InputError

from .files import log

COLOR_FLAG = 1 << 24  # a color's class ID is COLOR_FLAG | 0xRRGGBB; a gray level is its own ID
IGNORE_LABEL = 128  # excluded from the loss
FISH_NAMES, DIVER_NAMES = {"fish", "fishes"}, {"diver", "divers", "human", "humans", "person"}
ALL_CLASSES = "all"  # selects every class but the background and divers
MAX_LISTED_CLASSES = 30
OPTION_NAMES = "fish_classes= and diver_classes= (or --fish-classes and --diver-classes)"

ClassNames = Mapping[int, str]  # by class ID; "" if the class has no name


@dataclass(frozen=True)
class ClassMap:
    """Sets of class IDs. All other classes are background."""

    fish: frozenset[int] = frozenset()
    divers: frozenset[int] = frozenset()
    robots: frozenset[int] = frozenset()  # background that the detector's training moves
    ignored: frozenset[int] = frozenset()


@dataclass
class ClassSelection:
    """The user's fish and diver classes, each given as an ID, a name or a color, or as `all`."""

    fish: Sequence[str] = ()
    divers: Sequence[str] = ()
    _matched: set[str] = field(default_factory=lambda: {ALL_CLASSES}, init=False)
    _descriptions: list[str] = field(default_factory=list, init=False)

    def map_classes(
        self,
        root: Path,
        class_ids: Sequence[int],
        class_names: ClassNames,
        default: ClassMap,
        background: int | None = None,
    ) -> ClassMap:
        """Return and log the roles of `class_ids`, the classes that occur in the dataset `root`.

        A role that the selection does not assign is taken from `default` or from `class_names`.
        The only remaining class besides `background` is fish; several raise InputError.
        """
        names = {x: class_names.get(x, "") for x in class_ids}
        self._descriptions.append(f"{root} has {format_classes(names)}")
        fish = self._match_classes(self.fish, names)
        divers = self._match_classes(self.divers, names) or (
            (default.divers | find_named_classes(names, DIVER_NAMES)) - fish
        )
        if overlap := fish & divers:
            listed = format_classes({x: names[x] for x in overlap})
            raise InputError(f"{root}: class {listed} is selected as both fish and diver")
        remaining = frozenset(names.keys() - divers - default.ignored - {background})
        if default.fish:
            fish = fish or default.fish - divers
        elif ALL_CLASSES in self.fish:
            fish |= remaining
        elif not fish:
            named_fish = find_named_classes(class_names, FISH_NAMES)
            if not (remaining <= named_fish if named_fish else len(remaining) <= 1):
                unmatched = f", but not {', '.join(self.fish)}" if self.fish else ""
                raise InputError(
                    f"{root} has the classes {format_classes(names)}{unmatched}. "
                    f"Select the fish and the divers with {OPTION_NAMES}"
                )
            fish = remaining
        assigned = fish | divers
        class_map = ClassMap(fish, divers, default.robots - assigned, default.ignored - assigned)
        log.info("%s: %s", root, format_roles(class_map, names))
        return class_map

    def check_all_matched(self) -> None:
        """Raise InputError if a selected class occurs in none of the mapped datasets."""
        if unmatched := [x for x in (*self.fish, *self.divers) if x not in self._matched]:
            raise InputError(
                f"no mask, box or polygon has the class {', '.join(unmatched)}: "
                + "; ".join(self._descriptions)
            )

    def _match_classes(self, selectors: Sequence[str], names: ClassNames) -> frozenset[int]:
        class_ids: set[int] = set()
        for selector in selectors:
            key = selector.strip().lower()
            # IDs have precedence, because some exports name their classes with other numbers.
            matches = {x for x in names if key.removeprefix("#") in list_id_spellings(x)}
            if matches := matches or set(find_named_classes(names, {key})):
                self._matched.add(selector)
            class_ids |= matches
        return frozenset(class_ids)


def find_named_classes(names: ClassNames, lowercase_names: set[str]) -> frozenset[int]:
    return frozenset(x for x, name in names.items() if name.lower() in lowercase_names)


def list_id_spellings(class_id: int) -> list[str]:
    """Return a color as RRGGBB, and another ID in decimal and as a gray color."""
    if class_id >= COLOR_FLAG:
        return [f"{class_id - COLOR_FLAG:06x}"]
    return [str(class_id), f"{class_id:02x}" * 3]


def format_classes(names: ClassNames) -> str:
    entries = [
        list_id_spellings(x)[0] + (f" ({name})" if name else "") for x, name in names.items()
    ]
    if len(entries) > MAX_LISTED_CLASSES:
        entries[MAX_LISTED_CLASSES:] = [f"and {len(entries) - MAX_LISTED_CLASSES} more"]
    return ", ".join(entries) or "none"


def format_roles(class_map: ClassMap, names: ClassNames) -> str:
    roles = vars(class_map) | {"background": set(names).difference(*vars(class_map).values())}
    return "; ".join(
        f"{role}: {format_classes({x: names[x] for x in names if x in class_ids})}"
        for role, class_ids in roles.items()
        if role in ("fish", "divers") or class_ids & names.keys()
    )


def merge_class_names(names_by_path: Mapping[Path, ClassNames]) -> dict[int, str]:
    """Return the union of several files' class names. Raises InputError if they conflict."""
    merged: dict[int, str] = {}
    for path, names in names_by_path.items():
        for class_id, name in names.items():
            if merged.setdefault(class_id, name) != name:
                raise InputError(
                    f"class {class_id} is {name!r} in {path}, but {merged[class_id]!r} in another "
                    "file; pass directories with different classes as separate datasets"
                )
    return merged
