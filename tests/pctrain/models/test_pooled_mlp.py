import copy
from functools import partial
from unittest.mock import patch

import pytest
import torch
from torch.nn import functional

from pcprep import PcprepError, ball_query
from pctrain.models.pooled_mlp import PooledMLP
from pctrain.ops import grouping
from pctrain.ops.cpu import edges

CASES = {
    "ordinary": {},
    "no features": {"features": 0},
    "one layer": {"widths": (40,)},
    "one layer on whole clouds": {"widths": (9,), "centers": None},
    "two layers": {"widths": (16, 24)},
    "four layers of odd widths": {"widths": (7, 33, 5, 19), "points": 37, "centers": 11, "neighbors": 5},
    "a batch of two": {"clouds": 2},
    "balls with one point": {"radius": 0.12},
    "full balls": {"radius": 10.0},
    "one neighbor": {"neighbors": 1},
    "duplicate points": {"copies": 2},
    "far from the origin": {"offset": 1000.0},
    "whole clouds": {"centers": None},
    "whole clouds across tiles": {"centers": None, "points": 301, "clouds": 5},
}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    """Groups then straddle tiles, and a batch has several spans."""
    monkeypatch.setattr(edges, "TILE_BYTES", 1)
    monkeypatch.setattr(edges, "MIN_ROWS", 101)


def example(
    *,
    widths=(16, 16, 32),
    features=5,
    clouds=3,
    points=64,
    centers=24,
    neighbors=12,
    radius=0.7,
    copies=1,
    offset=0.0,
    seed=0,
):
    """A layer whose batch norms have negative and zero scales, and its arguments."""
    torch.manual_seed(seed)
    layer = PooledMLP(3 + features, widths)
    with torch.no_grad():
        for norm in layer.norms:
            norm.weight.normal_()[::5] = 0
            norm.bias.normal_(0.3, 0.5)
            norm.running_mean.normal_(0, 0.2)
            norm.running_var.uniform_(0.5, 2)
    cloud = (torch.rand(clouds, points // copies, 3 + features) * 2 - 1).repeat(1, copies, 1)
    cloud[..., :3] += offset
    if centers is None:
        return layer, (cloud,)
    chosen = cloud[:, :centers, :3].clone()
    return layer, (cloud, chosen, ball_query(cloud[..., :3], chosen, radius, neighbors))


def textbook(layer, cloud, centers=None, neighbors=None, slope=0.0):
    """The definition: every member of every group goes through every layer."""
    members = cloud[:, None]
    if centers is not None:
        members = cloud[torch.arange(len(cloud))[:, None, None], neighbors]
        members = members - functional.pad(centers, (0, cloud.shape[2] - 3))[:, :, None]
    for linear, norm in zip(layer.linears, layer.norms, strict=True):
        members = functional.leaky_relu(norm(linear(members).flatten(0, 2)), slope).unflatten(0, members.shape[:3])
    pooled = members.max(2).values
    return pooled[:, 0] if centers is None else pooled


def plain(layer, *arguments):
    with patch.object(grouping, "_can_fuse", return_value=False):
        return layer(*arguments)


def fused(layer, *arguments):
    with patch.object(grouping, "plain_grouped_max", None):
        return layer(*arguments)


def outcome(form, layer, arguments, dtype=torch.float32):
    """The output, every gradient and the running statistics after one step."""
    held = torch.float64 if dtype == torch.float64 else torch.float32
    layer = copy.deepcopy(layer).to(held)
    leaves = [tensor.to(held, copy=True).requires_grad_() for tensor in arguments[:2]]
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        output = form(layer, *leaves, *arguments[2:])
    output.backward(torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output))
    gradients = {f"grad {name}": parameter.grad for name, parameter in layer.named_parameters()}
    gradients |= {f"grad input {place}": leaf.grad for place, leaf in enumerate(leaves)}
    return {"output": output.detach(), **gradients, **dict(layer.named_buffers())}


def errors(found, expected):
    """Each tensor's distance from its reference, over the reference's length."""
    return {
        name: float((found[name].double() - wanted).norm() / wanted.double().norm().clamp_min(1e-3))
        for name, wanted in expected.items()
    }


@pytest.mark.parametrize("form", [fused, plain])
@pytest.mark.parametrize("case", CASES)
def test_float32_training_matches_the_definition_in_float64(case, form):
    layer, arguments = example(**CASES[case])
    found = errors(outcome(form, layer, arguments), outcome(textbook, layer, arguments, torch.float64))
    assert max(found.values()) < 1e-4, found


@pytest.mark.parametrize("seed", range(12))
def test_random_layers_match_the_plain_form(seed):
    torch.manual_seed(seed)
    depth, features, centers, neighbors = (int(torch.randint(*span, ())) for span in [(2, 5), (0, 9), (3, 40), (2, 20)])
    widths = torch.randint(6, 70, (depth,)).tolist()
    layer, arguments = example(widths=widths, features=features, centers=centers, neighbors=neighbors, seed=seed)
    found = errors(outcome(fused, layer, arguments), outcome(plain, layer, arguments))
    assert max(found.values()) < 1e-4, found


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("one layer")])
def test_bfloat16_training_stays_within_its_stated_tolerance(case):
    layer, arguments = example(**CASES[case])
    found, expected = outcome(fused, layer, arguments, torch.bfloat16), outcome(plain, layer, arguments)
    assert errors(found, expected)["output"] > 1e-5, "the products did not run in bfloat16"
    gradients = [name for name in expected if name.startswith("grad")]
    assert all(error < 0.01 for name, error in errors(found, expected).items() if name not in gradients)
    # Rounding gives some near-ties another winner, as it does for the plain form under autocast.
    joined = [torch.cat([step[name].flatten() for name in gradients]) for step in (found, expected)]
    assert torch.cosine_similarity(*joined, 0) > 0.97
    for name in (name for name in gradients if expected[name].numel() >= 16):
        assert torch.cosine_similarity(found[name].flatten(), expected[name].flatten(), 0) > 0.9, name


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("case", CASES)
def test_inference_matches_the_definition(case, dtype, tolerance):
    layer, arguments = example(**CASES[case])
    with torch.no_grad():
        expected = textbook(layer.eval(), *arguments)
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            found = fused(layer, *arguments)
    assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 1e-2)])
def test_variances_stay_accurate_beside_large_means(dtype, tolerance):
    layer, arguments = example()
    arguments[0][..., 3:] += 1000
    with torch.no_grad():
        for norm in layer.norms:
            norm.bias += 1000
            norm.momentum = 1.0
    found, expected = (
        outcome(fused, layer, arguments, dtype),
        outcome(textbook, layer, arguments, torch.float64),
    )
    for depth in range(3):
        name = f"norms.{depth}.running_var"
        torch.testing.assert_close(found[name].double(), expected[name], rtol=tolerance, atol=0)


def test_a_batch_norm_with_no_momentum_averages_all_steps():
    layer, arguments = example()
    for norm in layer.norms:
        norm.momentum = None
        norm.num_batches_tracked += 2
    found = errors(outcome(fused, layer, arguments), outcome(plain, layer, arguments))
    assert max(found.values()) < 1e-4, found


@pytest.mark.parametrize(("widths", "form"), [((9,), fused), ((16, 16, 32), PooledMLP.__call__)])
def test_frozen_statistics_still_give_gradients(widths, form):
    layer, arguments = example(widths=widths)
    found = errors(outcome(form, layer.eval(), arguments), outcome(textbook, layer, arguments))
    assert max(found.values()) < 1e-4, found


def leaky(layer, cloud, centers, neighbors, form=grouping.grouped_max, dtype=torch.float32):
    first, *later = (linear.weight for linear in layer.linears)
    terms = (cloud @ first.T).to(dtype), (centers @ first[:, :3].T).to(dtype)
    return form(*terms, neighbors, later, list(layer.norms), slope=0.2)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("widths", [(9,), (64,), (16, 24)])
def test_a_leaky_relu_matches_the_definition(widths, training):
    layer, arguments = example(widths=widths)
    expected = outcome(partial(textbook, slope=0.2), layer.train(training), arguments, torch.float64)
    found = errors(outcome(leaky, layer, arguments), expected)
    assert max(found.values()) < 1e-4, found


@pytest.mark.parametrize("training", [True, False])
def test_a_single_layer_is_fused_for_terms_in_bfloat16(training):
    layer, arguments = example(widths=(40,))
    with patch.object(grouping, "plain_grouped_max", None):
        found = outcome(partial(leaky, dtype=torch.bfloat16), layer.train(training), arguments, torch.bfloat16)
    assert found["output"].dtype == torch.bfloat16
    assert errors(found, outcome(leaky, layer, arguments))["output"] < 1e-2


def test_a_negative_slope_is_refused():
    terms = torch.rand(2, 1, 4, 8)
    with pytest.raises(PcprepError, match="slope must be 0 or more"):
        grouping.grouped_max(*terms, torch.zeros(1, 4, 2).long(), [], [torch.nn.BatchNorm1d(8)], slope=-1)


def test_a_step_repeats_bit_for_bit_and_leaves_the_thread_count_alone(request):
    layer, arguments = example(clouds=8)
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(2)
    first, second = (outcome(fused, layer, arguments) for _ in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize(("widths", "training"), [((16, 16), True), ((16,), True), ((16,), False)])
def test_neighbors_that_do_not_fit_the_cloud_are_refused(widths, training):
    layer, (cloud, centers, neighbors) = example(widths=widths)
    layer.train(training)
    for wrong in None, neighbors[:, 1:], neighbors[1:], neighbors - 1, neighbors + 1:
        with pytest.raises(PcprepError, match="neighbors"):
            layer(cloud, centers, wrong)


def test_a_value_that_is_not_finite_is_not_hidden():
    layer, arguments = example()
    arguments[0][0, 0, 4] = torch.nan
    assert fused(layer, *arguments).isnan().any()


@pytest.mark.parametrize("bits", [0x7FC00000, 0x7FFFFFFF, -1])  # The usual NaN, CUDA's, and one of all ones.
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("point", [0, 17, 150, 300])  # In the first block of rows, and in later blocks and tiles.
def test_a_nan_comes_through_the_maximum_of_its_own_group_alone(point, dtype, bits):
    layer, (cloud,) = example(centers=None, points=301)
    cloud.view(torch.int32)[1, point, 0] = bits
    with torch.no_grad(), torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        pooled = fused(layer.eval(), cloud)
    assert pooled[1].isnan().all()
    assert pooled[::2].isfinite().all()
