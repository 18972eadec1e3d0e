from itertools import product

import pytest
import torch

import pctrain
from pcprep import InputError
from pctrain import build_model
from pctrain.data.augment import BatchRng, random_rotations
from pctrain.models.equivariant import principal_axes
from tests.pctrain.models.test_dela import awake


def rotations(count, seed=0):
    return random_rotations("so3", BatchRng(seed, count, torch.device("cpu")))


def lopsided(count, size=300):
    """Synthetic clouds with three distinct variances, and no symmetry."""
    return torch.rand(count, size, 3) ** 2 * torch.tensor([1, 0.7, 0.4])


def model_for(clouds, **inputs):
    """A random model whose statistics are those of `clouds`, so that its logits tell them apart."""
    model = awake(build_model("equivariant", 7, **inputs))
    for module in model.modules():
        module.momentum = 1.0
    with torch.no_grad():
        model(clouds)
    return model.eval().requires_grad_(False)


def test_the_logits_hold_still_when_a_cloud_is_turned_moved_and_scaled():
    torch.manual_seed(0)
    points, normals, colors = lopsided(8), torch.randn(8, 300, 3), torch.rand(8, 300, 3)
    model = model_for(torch.cat([points, normals, colors], 2), normals=True, features=3)
    upright = model(torch.cat([points, normals, colors], 2))
    assert upright.std(0).min() > 0.02
    half_turns = [torch.diag(torch.tensor(signs)) for signs in ([1.0, -1, -1], [-1.0, 1, -1])]
    for turn in rotations(8), rotations(8, seed=1), *half_turns:
        turned = model(torch.cat([points @ turn * 3 + 1, normals @ turn, colors], 2))
        torch.testing.assert_close(turned, upright, atol=1e-3, rtol=0)


def test_a_shape_and_its_mirror_image_are_told_apart():
    torch.manual_seed(0)
    clouds = lopsided(8)
    model = model_for(clouds)
    assert ((model(clouds * torch.tensor([-1, 1, 1])) - model(clouds)).abs().amax(1) > 0.01).all()


def test_the_principal_axes_are_the_eigenvectors_and_a_rotation():
    torch.manual_seed(0)
    points = torch.randn(200, 50, 3) * (0.05 + torch.rand(200, 1, 3)) @ rotations(200)
    axes, exact = principal_axes(points), torch.linalg.eigh((points.mT @ points).double())[1].flip(2)
    torch.testing.assert_close((axes.mT @ exact.float()).abs(), torch.eye(3).expand(200, 3, 3), atol=1e-3, rtol=0)
    torch.testing.assert_close(axes.det(), torch.ones(200))


@pytest.mark.parametrize(
    "spread", [(0, 0, 0), (1, 0, 0), (1, 1, 0), (1, 1, 1)], ids=["point", "line", "square", "cube"]
)
def test_a_shape_with_equal_variances_has_a_frame_and_finite_logits(spread):
    corners = torch.tensor(list(product([-0.5, 0.5], repeat=3)))[None] * torch.tensor(spread)
    axes = principal_axes(corners)
    torch.testing.assert_close(axes.mT @ axes, torch.eye(3)[None])
    assert build_model("equivariant", 7).eval()(corners @ rotations(4)).isfinite().all()


def test_a_run_gives_turned_test_shapes_the_logits_of_upright_ones(boxes, tmp_path):
    run = pctrain.fit("equivariant", boxes, epochs=2, features="normals,size", out=tmp_path, test=False, quiet=True)
    torch.testing.assert_close(run.evaluate(rotate="so3").logits, run.evaluate().logits, atol=1e-4, rtol=0)


def test_height_is_refused_since_it_would_undo_the_invariance(boxes, tmp_path):
    with pytest.raises(InputError, match="cannot take the feature height: it changes when a shape is turned"):
        pctrain.fit("equivariant", boxes, features="height", out=tmp_path)
