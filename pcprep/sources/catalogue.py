"""The datasets that `pcprep fetch` knows."""

from dataclasses import dataclass
from typing import NamedTuple

from pcprep.errors import InputError
from pcprep.store.address import without_secrets


class Mirror(NamedTuple):
    """Mirrors repack their archives, so each has checksums of its own, written as `<algorithm>:<hex>`."""

    url: str
    checksums: tuple[str, ...]


@dataclass(frozen=True)
class Distribution:
    summary: str
    terms: str
    mirrors: tuple[Mirror, ...] = ()  # Empty for the demo sets, which are generated.
    subset: str | None = None
    layout: str | None = None


_MODELNET_TERMS = (
    "ModelNet is offered for academic research only, and the makers of its models keep their copyright.\n"
    'Please cite Wu et al., "3D ShapeNets", CVPR 2015.'
)

_SHAPENETPART_TERMS = (
    "ShapeNetPart is offered for research and education only, under ShapeNet's terms of use.\n"
    'Please cite Yi et al., "A Scalable Active Framework for Region Annotation in 3D Shape Collections", 2016.'
)

_MODELNET40 = (
    Mirror(
        "https://modelnet.cs.princeton.edu/ModelNet40.zip",
        ("sha256:42dc3e656932e387f554e25a4eb2cc0e1a1bd3ab54606e2a9eae444c60e536ac",),
    ),
)
_MODELNET10 = (
    Mirror(
        "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        ("sha256:9d8679435fc07d1d26f13009878db164a7aa8ea5e7ea3c8880e42794b7307d51",),
    ),
)
_RESAMPLED = (
    Mirror(
        "https://huggingface.co/datasets/Pointcept/modelnet40_normal_resampled-compressed"
        "/resolve/main/modelnet40_normal_resampled.tar.gz",
        ("md5:46ed374f8ef5f7504ec4870298772ac2",),
    ),
    Mirror(
        "https://shapenet.cs.stanford.edu/media/modelnet40_normal_resampled.zip",
        ("sha256:d64e9c5cfc479bac3260b164ae3c75ba83e94a1d216fbcd3f59ce2a9686d3762",),
    ),
)
_HDF5 = (
    Mirror(
        "https://huggingface.co/datasets/Msun/modelnet40"
        "/resolve/d5dc795541800feeb7a4b3bd3142729a0d2adf7a/modelnet40_ply_hdf5_2048.zip",
        ("sha256:f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7",),
    ),
    Mirror(
        "https://shapenet.cs.stanford.edu/media/modelnet40_ply_hdf5_2048.zip",
        ("sha256:07670e237db72ece0f723b9abb571534c9ad655a6456b389646587dc72bb8bae",),
    ),
)
_SHAPENETPART = tuple(
    Mirror(
        f"https://huggingface.co/datasets/{repository}"
        "/resolve/main/shapenetcore_partanno_segmentation_benchmark_v0_normal.zip",
        ("sha256:0e26411700bae2da38ee8ecc719ba4db2e6e0133486e258665952ad5dfced0fe",),
    )
    for repository in ("cminst/ShapeNet", "wangps/shapenet_segmentation")
)

CATALOGUE = {
    "demo": Distribution(
        "synthetic meshes, generated with no network",
        "The demo set is synthetic, and free to use.",
    ),
    "demo-parts": Distribution(
        "synthetic clouds from the same meshes, with a part for each point",
        "The demo set is synthetic, and free to use.",
        layout="demo-parts",
    ),
    "demo-scenes": Distribution(
        "synthetic LAS tiles of a town, with a class for each point",
        "The demo set is synthetic, and free to use.",
        layout="demo-scenes",
    ),
    "modelnet40": Distribution(
        "9,843 + 2,468 meshes in 40 classes; 2.0 GB",
        _MODELNET_TERMS,
        _MODELNET40,
    ),
    "modelnet10": Distribution(
        "3,991 + 908 meshes in 10 classes, with aligned headings; 0.5 GB",
        _MODELNET_TERMS,
        _MODELNET10,
    ),
    "modelnet40-resampled": Distribution(
        "9,843 + 2,468 clouds of 10,000 points with normals, as PointNet++ used; 1.7 GB",
        _MODELNET_TERMS,
        _RESAMPLED,
    ),
    "modelnet10-resampled": Distribution(
        "3,991 + 908 of those clouds, in ModelNet10's classes; the same archive",
        _MODELNET_TERMS,
        _RESAMPLED,
        subset="modelnet10",
    ),
    "modelnet40-h5": Distribution(
        "9,840 + 2,468 clouds of 2,048 points, as PointNet used; 0.4 GB",
        _MODELNET_TERMS,
        _HDF5,
    ),
    "shapenetpart": Distribution(
        "16,846 clouds with normals in 16 categories, with one of 50 parts for each point; 0.7 GB",
        _SHAPENETPART_TERMS,
        _SHAPENETPART,
    ),
}


def look_up(name: str) -> Distribution:
    if name not in CATALOGUE:
        raise InputError(
            f"{without_secrets(name)!r} is not in the catalogue, which has {', '.join(CATALOGUE)}. "
            "For your own files, and for ScanObjectNN, use `pcprep import`"
        )
    return CATALOGUE[name]
