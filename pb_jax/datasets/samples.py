"""The real sample: six tiles of French airborne LiDAR, downloaded on first use."""

import os
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pooch

from pb_jax.datasets import synthetic
from pb_jax.datasets.folders import file_errors
from pb_jax.errors import InputError
from pb_jax.io import write_cloud
from pb_jax.system.resources import cache_dir
from pb_jax.system.status import say


class SampleTiles(NamedTuple):
    """Labelled files, ready for `train`."""

    train: list[Path]
    val: list[Path]
    classes: dict[str, tuple[int, ...]]
    credit: str  # to show beside any picture or score
    synthetic: bool  # generated rooms stand in for the tiles


class _Tile(NamedTuple):
    path: str  # commit/path in the repository
    sha256: str

    @property
    def name(self) -> str:
        """The name of the tile's file."""
        return PurePosixPath(self.path).name


class _UnreachableError(InputError):
    """A tile could not be downloaded at all."""


# The tiles are plain git files and not Git LFS pointers, so this host serves their bytes.
_REPOSITORY = "https://raw.githubusercontent.com/IGNF/ign-pdal-tools"
_TRAIN = (
    _Tile(
        "fef37824f70e37fd81e1c95a9d4445f295ac0e24/test/data/classified_laz/test_data_77050_627755_LA93_IGN69.laz",
        "d0e1995409f93a674c76d6ee607bef9ef4921e5d8ae061ef4cb97336f5ca6990",
    ),
    _Tile(
        "b8b25328a8c13ff1f9f64e6494f4153b241515e7/test/data/test_data_77050_627760_LA93_IGN69.laz",
        "fa05060618157a4c4e1b2daf4eec03471c9d0621161f6864a443eeb5c4fc21e8",
    ),
    _Tile(
        "b8b25328a8c13ff1f9f64e6494f4153b241515e7/test/data/test_data_77055_627755_LA93_IGN69.laz",
        "152177670d187233582f76de8bec5deaa6801eed4fea2b05cbff233f4a19fff4",
    ),
    _Tile(
        "b8b25328a8c13ff1f9f64e6494f4153b241515e7/test/data/test_data_77055_627760_LA93_IGN69.laz",
        "9ec2dcda8f64288cdcf5666ed42c528980fc062a9bde00e9f2ee4942259f11f6",
    ),
)
_VAL = (
    _Tile(
        "b8b25328a8c13ff1f9f64e6494f4153b241515e7/test/data/test_data_77060_627755_LA93_IGN69.laz",
        "a9249eb7dd24be3a51c0cbce2407b04367a3659cf295c6bee38115fa29fc995a",
    ),
    _Tile(
        "b8b25328a8c13ff1f9f64e6494f4153b241515e7/test/data/test_data_77060_627760_LA93_IGN69.laz",
        "eca8f64e559a55aa05b1f7d5567253617318dc24729f3049937adad7f87a994f",
    ),
)
_CLASSES = {"other": (1, 64), "ground": (2,), "vegetation": (5, 3, 4), "building": (6,)}
_CREDIT = "IGN, LiDAR HD"
_TIMEOUT = 15  # seconds without an answer


def sample_tiles(*, or_synthetic: bool = False) -> SampleTiles:
    """Return six labelled tiles of airborne LiDAR: four to train on and two to validate on.

    They take 1.6 MB, and are downloaded once and checked against their checksums. PB_JAX_SAMPLES names a folder
    that already holds them, at any depth. PB_JAX_SAMPLES_URL names a web folder to download them from instead.

    Args:
        or_synthetic: Return generated rooms, and raise no error, if the tiles cannot be downloaded.

    Returns:
        The files `train` and `val`, their `classes`, the `credit` to show, and whether they are `synthetic`.

    Example:
        >>> tiles = pb_jax.sample_tiles()
        >>> run = pb_jax.train(tiles.train, out="runs/sample", val=tiles.val, classes=tiles.classes)
    """
    folder = os.environ.get("PB_JAX_SAMPLES")
    try:
        train, val = (
            [_found(tile, Path(folder).expanduser()) if folder else _downloaded(tile) for tile in tiles]
            for tiles in (_TRAIN, _VAL)
        )
    except _UnreachableError as error:
        if not or_synthetic:
            raise
        say(f"{error}\nUsing SYNTHETIC rooms instead. Their scores say nothing of accuracy on real scans.")
        return _generated()
    say(f"Sample tiles: {_CREDIT}")
    return SampleTiles(train, val, dict(_CLASSES), _CREDIT, synthetic=False)


@file_errors()
def _found(tile: _Tile, folder: Path) -> Path:
    if not os.path.isdir(folder):  # noqa: PTH112 - pathlib raises under a folder that cannot be entered
        raise InputError(f"{folder}: PB_JAX_SAMPLES names it, but it is not a folder")
    copies = sorted(folder.rglob(tile.name))
    if not copies:
        raise InputError(f"{folder}: has no {tile.name}; unset PB_JAX_SAMPLES to download the sample")
    for path in copies:  # a labelled copy has the same name, and may lie beside the original
        if pooch.file_hash(str(path)) == tile.sha256:
            return path
    raise InputError(f"{copies[0]}: is not the sample's tile, since its checksum differs")


def _downloaded(tile: _Tile) -> Path:
    mirror, folder = os.environ.get("PB_JAX_SAMPLES_URL"), cache_dir() / "samples"
    url = f"{mirror.rstrip('/')}/{tile.name}" if mirror else f"{_REPOSITORY}/{tile.path}"

    def download(url: str, target: str, _: object) -> None:
        try:
            pooch.HTTPDownloader(timeout=_TIMEOUT)(url, target, None)
        except OSError as error:  # the errors of `requests` are among these
            answer = getattr(error, "response", None)
            cause = error.strerror or type(error).__name__ if answer is None else f"HTTP {answer.status_code}"
            raise _UnreachableError(
                f"{url}: cannot be downloaded ({cause}); check the network, or set PB_JAX_SAMPLES to a folder "
                "that holds the tiles"
            ) from error

    try:
        return Path(pooch.retrieve(url, f"sha256:{tile.sha256}", tile.name, folder, downloader=download))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{url}: the download was discarded, since its checksum differs") from error
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error}); set PB_JAX_CACHE to another folder") from error


def _generated() -> SampleTiles:
    paths = [cache_dir() / "samples" / f"synthetic_room_{seed}.laz" for seed in range(len(_TRAIN) + len(_VAL))]
    for seed, path in enumerate(paths):
        if not path.exists():  # a rewritten file would be prepared again
            write_cloud(path, synthetic.make_room(seed, spacing=0.06))
    train, val = paths[: len(_TRAIN)], paths[len(_TRAIN) :]
    return SampleTiles(train, val, dict(synthetic.CLASSES), "SYNTHETIC rooms", synthetic=True)
