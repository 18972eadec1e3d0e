import pytest
import torch
from torch import nn

from benchmarks import textbook
from pcprep import PcprepError
from pctrain import build_model
from pctrain.models import MODELS

POINT_MODELS = [name for name, model in MODELS.items() if model.takes == "points"]


def of_kind(model, *kinds):
    return [module for module in model.modules() if isinstance(module, kinds)]


@pytest.mark.parametrize("name", ["pointnet", "pointnet2", "pointnet2-msg"])
def test_a_point_model_is_the_textbook_network(name):
    torch.manual_seed(0)
    ours = build_model(name, 7)
    theirs = textbook.twin(name, ours, 7)
    for own, other in zip(of_kind(ours, nn.Linear), of_kind(theirs, nn.Linear, nn.Conv1d, nn.Conv2d), strict=True):
        nn.init.normal_(own.weight, std=own.in_features**-0.5)  # The T-Nets start at zero, which would hide them.
        other.load_state_dict({key: value.view_as(getattr(other, key)) for key, value in own.state_dict().items()})
    # Sixty-fourths make both ways of measuring a distance exact, so that both find the same neighbors.
    clouds = torch.randint(-40, 40, (2, 160, 3)) / 64
    for name, module in [*ours.named_modules(), *theirs.named_modules()]:
        if name.endswith("head"):
            module.eval()
    with torch.no_grad():
        torch.testing.assert_close(ours(clouds), theirs(clouds), atol=1e-4, rtol=1e-3)


def test_voxnet_is_the_textbook_network():
    ours, theirs = build_model("voxnet", 7).eval(), textbook.VoxNet(7).eval()
    weights = dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True))
    weights["8.weight"] = weights["8.weight"].view(128, -1, 64).mT.flatten(1)  # Ours has the channels last.
    theirs.load_state_dict(weights)
    voxels = (torch.rand(2, 32, 32, 32) < 0.1).float()
    with torch.no_grad():
        torch.testing.assert_close(ours(voxels), theirs(voxels))


@pytest.mark.parametrize("normals", [False, True])
@pytest.mark.parametrize("name", POINT_MODELS)
def test_a_point_model_learns_from_fewer_points_than_it_has_centers(name, normals):
    model = build_model(name, 5, normals=normals)
    logits = model(torch.rand(3, 20, 6 if normals else 3))
    logits.square().sum().backward()
    assert logits.shape == (3, 5)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("name", MODELS)
def test_a_shape_has_the_same_logits_alone_and_in_a_batch(name):
    torch.manual_seed(0)
    model = build_model(name, 5, grid=12).eval()
    inputs = torch.rand(3, 40, 3) if name in POINT_MODELS else (torch.rand(3, 12, 12, 12) < 0.1).float()
    with torch.no_grad():
        torch.testing.assert_close(model(inputs)[1:2], model(inputs[1:2]))


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("name", ["pointnet", "pointnet2", "dgcnn", "dela", "equivariant"])
def test_a_nan_point_gives_its_cloud_nan_logits(name, gradients):
    torch.manual_seed(0)
    clouds = torch.rand(2, 600, 3)  # More points than centers.
    clouds[1, 590, 0] = torch.nan
    with torch.set_grad_enabled(gradients):
        logits = build_model(name, 5).eval()(clouds)
    assert logits[1].isnan().all()
    assert logits[0].isfinite().all()


@pytest.mark.parametrize("name", MODELS)
def test_a_model_runs_in_float64(name):
    torch.manual_seed(0)
    model = build_model(name, 5, grid=12).eval()
    inputs = torch.rand(2, 20, 3) if name in POINT_MODELS else (torch.rand(2, 12, 12, 12) < 0.1).float()
    expected = model(inputs).double()
    logits = model.double()(inputs.double())
    logits.sum().backward()
    torch.testing.assert_close(logits, expected, atol=1e-5, rtol=1e-4)
    assert all(parameter.grad.dtype == torch.float64 for parameter in model.parameters())


def test_pointnet_penalizes_a_feature_transform_that_is_not_orthogonal():
    model, clouds = build_model("pointnet", 5), torch.rand(2, 20, 3)
    assert model.logits_and_penalty(clouds)[1] == 0
    model.feature_transform.head[-1].bias.data = torch.eye(64).flatten()  # The transform is now 2 I.
    assert model.logits_and_penalty(clouds)[1].item() == pytest.approx(0.001 * 3 * 8)


@pytest.mark.parametrize("switch", ["input_transform", "feature_transform"])
def test_either_tnet_can_be_switched_off(switch):
    model = build_model("pointnet", 5, **{switch: False})
    assert not any(name.startswith(switch) for name in model.state_dict())
    assert model(torch.rand(2, 20, 3)).shape == (2, 5)


@pytest.mark.parametrize("grid", [9, 16, 33, 50, 64, 128])
def test_voxnet_takes_any_grid_and_its_dense_layer_does_not_grow(grid):
    with torch.device("meta"):
        model = build_model("voxnet", 5, grid=grid)
        assert model(torch.empty(2, grid, grid, grid)).shape == (2, 5)
    assert model.head[0][0].in_features <= 64 * 12**3


def test_an_unknown_model_and_too_small_a_grid_are_named():
    with pytest.raises(PcprepError, match=r"'resnet'.*pointnet2"):
        build_model("resnet", 5)
    with pytest.raises(PcprepError, match="at least 9, not 8"):
        build_model("voxnet", 5, grid=8)
