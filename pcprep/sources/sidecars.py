"""Files and folders that are named for one array of a shape, such as its colours, and so are no shapes or classes."""

import re
from collections import defaultdict

from pcprep.errors import InputError
from pcprep.formats import stem_of
from pcprep.progress import some_of

_ATTRIBUTE = re.compile(
    r"(normal|norm|colou?r|rgba?|label|seg|segment|segmentation|sem|semantic|ins|inst|instance|mask|feat|feature"
    r"|nrm|col|face|uv|texture|depth|sdf|pose|bbox|strength|curvature|weight|meta|info|timestamp)s?|intensit(y|ies)"
)
_GEOMETRY = re.compile(
    r"(point|pt|coord|coordinate|position|vert|cloud|pointcloud|model|scan)s?|xyz|pos|pc|pcd|vertex|vertices|mesh"
)
_WITHOUT_DIGITS = str.maketrans("0123456789", "_" * 10)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")
# A mesh or a scan in any other format is whole by itself.
_ARRAYS = tuple(suffix + packing for suffix in (".npy", ".npz", ".txt", ".csv") for packing in ("", ".gz"))
_FEWEST_SCENES = 4

type Words = tuple[str, ...]


def sidecars(folders: dict[tuple[str, ...], list[str]]) -> set[str]:
    """Return the paths such as `x_colors.npy`, where `x` or `x_points` is a shape of the same folder.

    If most files with a word such as `colors` are sidecars, all are, even one whose shape is missing.
    """
    suspects, proven = defaultdict(set), defaultdict(set)
    for folder, paths in folders.items():
        # One search of the distinct words in all the names spares ordinary folders the rest.
        names = set("/".join(paths).translate(_WITHOUT_DIGITS).split("/"))
        words = {word.lower() for word in _WORD.findall(" ".join(names))}
        own = {word for name in folder[-2:] for word in _words(name)}  # `mask_1` is a shape of the class `mask`.
        if not (attributes := set(filter(_ATTRIBUTE.fullmatch, words)) - own):
            continue
        arrays = [path for path in paths if path.lower().endswith(_ARRAYS)]
        named = {path: _words(stem_of(path)) for path in paths}
        tags = {path: tag for path in arrays if (tag := frozenset(attributes.intersection(named[path])))}
        shapes = {_rest(named[path], frozenset()) for path in paths if path not in tags}
        for path, tag in tags.items():
            suspects[tag].add(path)
            if _rest(named[path], tag) in shapes:
                proven[tag].add(path)
    return {
        path for tag, sure in proven.items() for path in (suspects[tag] if 2 * len(sure) > len(suspects[tag]) else sure)
    }


def require_classes(files: dict[str, list[str]], splits: dict[str, set[str | None]], stem: dict[str, str]) -> None:
    """Refuse folders that stand for one scene each, or for one array of every shape.

    Args:
        files: The paths of the files, sidecars included, by the name of their would-be class.
        splits: The splits that each of those has.
        stem: The stem of each path.
    """
    stems = {name: {stem[path] for path in paths} for name, paths in files.items()}
    scenes = [name for name in files if _is_scene(stems[name], splits[name])]
    # A class with one shape can only be in one split. Where every folder is so, and there are splits, none is a class.
    if len(files) >= _FEWEST_SCENES and len(set().union(*splits.values())) > 1:
        is_lone = all(len(splits[name]) == 1 and _has_one_shape(stems[name]) for name in files)
        scenes = list(files) if is_lone else scenes
    if len(scenes) > max(1, len(files) / 2):
        raise InputError(
            f"its folders {some_of(sorted(scenes))} are not classes: each holds one scene or object, as in "
            f"{files[scenes[0]][0]}. Give each shape one file, in a folder for its class"
        )
    words = {name: _words(name) for name in files}
    shapes = {_rest(found, frozenset()): name for name, found in words.items() if found and not _tag(found)}
    for name, found in words.items():  # `colors` beside `points`, or `chair_normals` beside `chair`.
        other = shapes.get(_rest(found, _tag(found))) if _tag(found) else None
        path = files[name][0]
        if other and stems[name] & stems[other] and path.lower().endswith(_ARRAYS):
            raise InputError(
                f"its folders {other} and {name} are not classes: they hold arrays of the same shapes, as in "
                f"{path}. Give each shape one file, in a folder for its class"
            )


def _is_scene(stems: set[str], splits: set[str | None]) -> bool:
    """Whether a folder's files have names such as `coord` and `color`, which tell an array and no shape."""
    bare = [stem for stem in stems if stem.replace("_", "").isalpha() and _is_array_name(stem)]
    kinds = {bool(_tag(_words(stem))) for stem in bare}
    return kinds == {False, True} or (len(bare) == len(stems) and len(splits) == 1)


def _has_one_shape(stems: set[str]) -> bool:
    return sum(not _tag(_words(stem)) for stem in stems) == 1


def _tag(words: Words) -> frozenset[str]:
    return frozenset(filter(_ATTRIBUTE.fullmatch, words))


def _words(name: str) -> Words:
    return tuple(word.lower() for word in _WORD.findall(name))


def _rest(words: Words, tag: frozenset[str]) -> Words:
    """The words that name the shape: all but those of `tag`, and those such as `points`."""
    return tuple(word for word in words if word not in tag and not _GEOMETRY.fullmatch(word))


def _is_array_name(stem: str) -> bool:
    words = _words(stem)
    return bool(words) and all(_GEOMETRY.fullmatch(word) or _ATTRIBUTE.fullmatch(word) for word in words)
