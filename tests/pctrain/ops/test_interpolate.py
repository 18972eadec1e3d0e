import pytest
import torch

from pcprep import InputError
from pctrain import interpolate, ops
from pctrain.ops.interpolate import weighted_scatter, weighted_sum
from tests.stand_in import stand_in_gpu


def example(batch=2, size=20, dtype=torch.float32):
    random = torch.Generator().manual_seed(0)
    shapes = (batch, size, 5), (batch, size, 3), (batch, 50, 3)
    features, points, queries = (torch.rand(shape, generator=random) for shape in shapes)
    return features.to(dtype).requires_grad_(), points, queries


def textbook(features, points, queries, k=3):
    distances, nearest = (queries[:, :, None] - points[:, None]).square().sum(3).topk(k, largest=False)
    weights = 1 / distances / (1 / distances).sum(2, keepdim=True)
    return (features[torch.arange(len(points))[:, None, None], nearest] * weights[..., None]).sum(2).to(features.dtype)


def with_gradient(function, features, *arguments):
    result = function(features, *arguments)
    return result, torch.autograd.grad(result.square().sum(), features)[0]


@pytest.mark.parametrize("k", [1, 3, 20])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)], ids=str)
def test_values_and_gradients_are_the_textbook_ones(k, dtype, tolerance):
    found = with_gradient(interpolate, *example(dtype=dtype), k)
    expected = [tensor.to(dtype) for tensor in with_gradient(textbook, *example(), k)]
    torch.testing.assert_close(list(found), expected, rtol=tolerance, atol=tolerance)


def test_the_second_derivative_is_right():
    features, points, queries = example(1, 4, torch.float64)
    assert torch.autograd.gradgradcheck(lambda values: interpolate(values, points, queries[:, :5]), features)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_a_query_on_a_point_gets_exactly_its_features(scale):
    features, points, _ = example()
    assert torch.equal(interpolate(features, points * scale, points * scale), features)


def test_points_that_share_a_position_are_averaged():
    points = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 0, 0]])
    assert interpolate(torch.tensor([[2.0], [9], [4]]), points, points[:1]).tolist() == [[3]]


@pytest.mark.parametrize("size", [1, 2])
def test_a_cloud_of_fewer_than_k_points_is_used_whole(size):
    torch.testing.assert_close(interpolate(*example(size=size)), textbook(*example(size=size), size))


def test_no_queries_give_no_rows():
    features, points, queries = example()
    result, grad = with_gradient(interpolate, features, points, queries[:, :0])
    assert result.shape == (2, 0, 5)
    assert not grad.any()


def test_survey_coordinates_give_what_they_give_when_centred():
    features, points, queries = example()
    far = interpolate(features, points.double() + 5e6, queries.double() + 5e6)
    torch.testing.assert_close(far, interpolate(features, points, queries))


def test_autocast_changes_nothing():
    with torch.autocast("cpu"):
        found = interpolate(*example())
    assert torch.equal(found, interpolate(*example()))


def test_it_compiles_to_one_graph_for_any_batch():
    torch.compiler.reset()
    compiled = torch.compile(interpolate, fullgraph=True, backend="aot_eager")
    for batch in 2, 3:
        arguments = example(batch)
        for tensor in arguments:
            torch._dynamo.mark_dynamic(tensor, 0)
        torch.testing.assert_close(with_gradient(compiled, *arguments), with_gradient(interpolate, *arguments))


def test_a_gpu_gives_the_same_and_is_never_waited_for():
    with stand_in_gpu() as gpu:
        features, points, queries = (tensor.detach().cuda() for tensor in example())
        gpu.waits.clear()
        found = with_gradient(interpolate, features.requires_grad_(), points, queries)
        assert not gpu.waits
        found = tuple(tensor.detach().cpu() for tensor in found)
    torch.testing.assert_close(found, with_gradient(interpolate, *example()))


def test_the_operators_pass_torchs_checks():
    features, points, queries = example()
    values, rows, weights = features[0].detach().requires_grad_(), ops.knn(points[0], points[0], 3), points[1]
    torch.library.opcheck(ops.knn, (points, queries, 4))
    torch.library.opcheck(ops.knn, (features, features, 4))
    torch.library.opcheck(weighted_sum, (values, rows, weights))
    torch.library.opcheck(weighted_scatter, (values, rows, weights, 25))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, p, q: (f.mT, p, q), r"\(2, 5, 20\) and \(2, 20, 3\)"),
        (lambda f, p, q: (f.long(), p, q), "must be floats"),
        (lambda f, p, q: (f, p.numpy(), q), "points must be a tensor"),
        (lambda f, p, q: (f, p, q[:1]), "differ in batch size"),
        (lambda f, p, q: (f, p, q, 0), "k must be"),
        (lambda f, p, q: (f[:, :0], p[:, :0], q), "points is empty"),
    ],
)
def test_a_mistake_is_named(change, message):
    with pytest.raises(InputError, match=message):
        interpolate(*change(*example()))
