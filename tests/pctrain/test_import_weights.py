"""Checkpoints with the key names of yanx27's scripts, against a textbook PointNet++ that computes from them."""

import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch.nn import functional

import pcprep
import pctrain
from pcprep import PcprepError
from pctrain.cli import main

# For each level and scale: the radius, the most neighbors, and the widths.
SINGLE = [[(0.2, 32, [64, 64, 128])], [(0.4, 64, [128, 128, 256])]]
MULTI = [
    [(0.1, 16, [32, 32, 64]), (0.2, 32, [64, 64, 128]), (0.4, 128, [64, 96, 128])],
    [(0.2, 32, [64, 64, 128]), (0.4, 64, [128, 128, 256]), (0.8, 128, [128, 128, 256])],
]
NPOINT = 150  # More than the second level's centers, and few enough to be quick.


def names(levels, level, scale):
    """Returns the prefixes of a shared MLP's convolutions and norms."""
    if levels is MULTI and level < 3:
        return f"sa{level}.conv_blocks.{scale}", f"sa{level}.bn_blocks.{scale}"
    return f"sa{level}.mlp_convs", f"sa{level}.mlp_bns"


def random_state(levels, features, classes=10):
    torch.manual_seed(0)
    state = {}

    def add(product, norm, inputs, width, kernel=()):
        state[f"{product}.weight"] = torch.randn(width, inputs, *kernel) * (2 / inputs) ** 0.5
        state[f"{product}.bias"] = torch.randn(width) / 4
        if norm:
            state.update({f"{norm}.{name}": torch.rand(width) + 0.5 for name in ("weight", "running_var")})
            state.update({f"{norm}.{name}": torch.randn(width) / 4 for name in ("bias", "running_mean")})
            state[f"{norm}.num_batches_tracked"] = torch.tensor(7)

    for level, scales in enumerate([*levels, [(0, 0, [256, 512, 1024])]], 1):
        for scale, (_, _, widths) in enumerate(scales):
            products, norms = names(levels, level, scale)
            for layer, pair in enumerate(pairwise([3 + features, *widths])):
                add(f"{products}.{layer}", f"{norms}.{layer}", *pair, (1, 1))
        features = sum(widths[-1] for *_, widths in scales)
    add("fc1", "bn1", 1024, 512)
    add("fc2", "bn2", 512, 256)
    add("fc3", None, 256, classes)
    return state


def textbook_logits(state, levels, cloud):
    """Returns (classes,) for the rows of one file, which are centered and scaled first."""

    def layer(rows, product, norm):
        rows = functional.linear(rows, state[f"{product}.weight"].flatten(1), state[f"{product}.bias"])
        mean, variance, scale, shift = (
            state[f"{norm}.{one}"] for one in ("running_mean", "running_var", "weight", "bias")
        )
        return ((rows - mean) / (variance + 1e-5).sqrt() * scale + shift).relu()

    def pooled(rows, products, norms):
        for number in range(3):
            rows = layer(rows, f"{products}.{number}", f"{norms}.{number}")
        return rows.amax(0)

    points, features = cloud[:, :3] - cloud[:, :3].mean(0), cloud[:, 3:]
    points = points / points.norm(dim=1).max()
    for level, (scales, count) in enumerate(zip(levels, (512, 128), strict=True), 1):
        centers, described = points[pcprep.farthest_point_sample(points, min(count, len(points)))], []
        for center in centers:
            for scale, (radius, most, _) in enumerate(scales):
                ball = ((points - center).norm(dim=1) <= radius).nonzero()[:most, 0]
                parts = [points[ball] - center, features[ball]]
                described.append(
                    pooled(torch.cat(parts[::-1] if levels is MULTI else parts, 1), *names(levels, level, scale))
                )
        points, features = centers, torch.cat(described).view(len(centers), -1)
    embedding = pooled(torch.cat([points, features], 1), *names(levels, 3, 0))
    hidden = layer(layer(embedding, "fc1", "bn1"), "fc2", "bn2")
    return functional.linear(hidden, state["fc3.weight"], state["fc3.bias"])


def write_cloud(path, seed=0):
    """Writes a lopsided cloud with normals in the order of a farthest point sample, and returns its rows."""
    random = np.random.default_rng(seed)
    points, normals = random.random((400, 3)) ** 2 * [1, 2, 0.4], random.normal(size=(400, 3))
    rows = np.hstack([points, normals / np.linalg.norm(normals, axis=1, keepdims=True)])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, rows[pcprep.farthest_point_sample(points, 400)], "%.6f", ",")
    return torch.tensor(np.loadtxt(path, np.float32, delimiter=","))


def save(state, path="best_model.pth"):
    """As the scripts do, with the name that NumPy 1 gave its scalars' maker."""
    optimizer = torch.optim.Adam([torch.zeros(1, requires_grad=True)]).state_dict()
    scores = {"epoch": 9, "instance_acc": np.float64(0.9), "class_acc": np.float64(0.8)}
    torch.save(scores | {"model_state_dict": state, "optimizer_state_dict": optimizer}, "new.pth")
    with zipfile.ZipFile("new.pth") as new, zipfile.ZipFile(path, "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
    return path


@pytest.mark.parametrize("features", [0, 3], ids=["positions", "normals"])
@pytest.mark.parametrize("levels", [SINGLE, MULTI], ids=["ssg", "msg"])
def test_a_file_gets_the_logits_of_the_checkpoint(levels, features, cli):
    state, rows = random_state(levels, features), write_cloud("chair.txt")
    run = pctrain.import_weights(save(state), "modelnet10", npoint=NPOINT)
    expected = textbook_logits(state, levels, rows[:NPOINT, : 3 + features])
    torch.testing.assert_close(run.logits("chair.txt"), expected, atol=2e-5 * expected.abs().max(), rtol=0)


def test_a_run_for_the_meshes_sees_them_with_y_and_z_swapped(cli):
    checkpoint, points = save(random_state(SINGLE, 0)), torch.rand(1, 40, 3)
    plain = pctrain.import_weights(checkpoint, "modelnet10", up="z")
    swapped = pctrain.import_weights("new.pth", "modelnet10", meshes=True)
    torch.testing.assert_close(swapped.model(points), plain.model(points[..., [0, 2, 1]]))


def test_it_is_scored_on_given_shards_and_trained_on_by_the_commands(cli):
    for seed in range(6):
        write_cloud(f"clouds/{'ab'[seed % 2]}/{'train' if seed < 4 else 'test'}/{seed}.txt", seed)
    for line in "import clouds --up y", "fps --npoint 16":
        cli(line)
    Path("names.txt").write_bytes(b"\xef\xbb\xbfb\r\n\r\na\r\n")
    torch.save({f"module.{key}": one for key, one in random_state(SINGLE, 0, 2).items()}, "bare.pth")
    assert (
        cli("pctrain import-weights bare.pth --classes names.txt --npoint 16 --out run")
        == "run: pointnet2, 2 classes\n"
    )
    assert pctrain.Run.open("run").classes == ["b", "a"]
    assert "Name some with --shards" in cli("pctrain eval run", fails=True)
    assert "--from" in cli("pctrain fit --resume run", fails=True)
    assert "on 2 shapes, some of which may have been trained on" in cli("pctrain eval run --shards cache")
    assert "may have been trained on" in cli("pctrain fit --from run --epochs 1 --freeze")
    cli("pctrain import-weights bare.pth --classes names.txt --npoint 16 --out mirrored --meshes")
    assert "may face another way" in CliRunner().invoke(main, "eval mirrored --shards cache").output
    assert "pointnet2" in cli("pctrain compare run runs/pointnet2-1")


class Harmless:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"feat.stn.conv1.weight": torch.ones(1)}, "is of pointnet_cls"),
        ({"fp1.mlp_convs.0.weight": torch.ones(1)}, "is of pointnet2_part_seg"),
        ({"attention.weight": torch.ones(1)}, "also has attention.weight"),
        ({"fc3.weight": torch.ones(10, 9)}, "another size"),
        ({"fc3.weight": torch.ones(40, 256)}, "has 40 classes, and --classes names 10"),
        ({"fc3.bias": torch.full([10], torch.nan)}, "not finite"),
        ({"fc3.bias": Harmless()}, "could run code"),
    ],
)
def test_another_checkpoint_is_refused_with_the_cause(change, message, cli):
    torch.save(random_state(SINGLE, 0) | change, "other.pth")
    with pytest.raises(PcprepError, match=message):
        pctrain.import_weights("other.pth", "modelnet10")
    assert [path.name for path in Path().iterdir()] == ["other.pth"]


@pytest.mark.parametrize(
    "content", [b"", b"version https://git-lfs.github.com/spec/v1\n", b"<html>", b"\x80\2X\7", b"PK\3\4"]
)
def test_a_file_that_is_no_checkpoint_gives_one_message(content, cli):
    Path("file.pth").write_bytes(content)
    assert "file.pth is damaged" in cli("pctrain import-weights file.pth --classes modelnet40", fails=True)
