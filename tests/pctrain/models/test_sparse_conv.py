import pytest
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pctrain import build_model
from pctrain.data.voxels import SparseVoxels
from pctrain.models import sparse_conv
from pctrain.models.sparse_conv import Sites, SparseConv
from pctrain.ops.cpu import sparse


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("channels", "width"), [(1, 32), (32, 64), (3, 4)])  # The last runs in plain torch.
@pytest.mark.parametrize(("grid", "density"), [(1, 1.0), (2, 0.5), (7, 0.05), (8, 0.4), (5, 1.0)])
def test_sparse_convolution_equals_the_dense_one_at_occupied_cells(grid, density, channels, width, stride):
    torch.manual_seed(grid)
    occupied = (torch.rand(3, grid, grid, grid) < density).float()
    sites, _ = Sites.of(SparseVoxels.from_dense(occupied))
    outputs, taps = (sites, sites.neighbors()) if stride == 1 else sites.halved()
    coarse = functional.max_pool3d(occupied, min(grid, stride), ceil_mode=True)
    assert torch.equal(outputs.cells().T, coarse.nonzero())

    layer, features = SparseConv(channels, width), torch.randn(len(sites.keys), channels, requires_grad=True)
    dense = torch.zeros(3, grid, grid, grid, channels).index_put(tuple(sites.cells()), features).movedim(-1, 1)
    kernel = layer.weight.permute(2, 1, 0).unflatten(2, (3, 3, 3))
    expected = functional.conv3d(dense, kernel, stride=stride, padding=1).movedim(1, -1)[tuple(outputs.cells())]
    found = layer(features, taps)
    torch.testing.assert_close(found, expected)
    upstream = torch.randn_like(found)
    gradients = [torch.autograd.grad(result, (features, layer.weight), upstream) for result in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("density", [0.0, 0.1, 1.0])
def test_the_search_for_other_devices_finds_the_same_taps(density, monkeypatch):
    torch.manual_seed(0)
    sites, _ = Sites.of(SparseVoxels.from_dense((torch.rand(2, 7, 7, 7) < density).float()))
    tables = [sites.neighbors().table, sites.halved()[1].table]
    monkeypatch.setattr(sparse, "find_taps", sparse_conv._find_taps)
    torch.testing.assert_close([sites.neighbors().table, sites.halved()[1].table], tables)


def test_a_device_other_than_cuda_gets_no_copy_that_could_outlive_its_source():
    non_blocking = []

    class RecordCopies(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is torch.Tensor.to:
                non_blocking.append((kwargs or {}).get("non_blocking", False))
            return function(*args, **kwargs or {})

    sites = Sites(torch.arange(5, device="meta"), grid=4)
    with RecordCopies():
        sites.neighbors()
    assert non_blocking == [False]


@pytest.mark.parametrize("grid", [1, 2, 256])
def test_one_voxel_gives_one_row_of_logits_at_any_grid(grid):
    cells = torch.tensor([[0, 0, 0, 0], [1, grid - 1, 0, grid - 1]], dtype=torch.int32).T
    logits = build_model("sparsevoxnet", 5, grid=grid)(SparseVoxels(cells, torch.ones(2), 2, grid))
    assert logits.shape == (2, 5)
    assert logits.isfinite().all()


def test_cells_that_were_pushed_off_the_grid_are_ignored():
    model = build_model("sparsevoxnet", 5, grid=8).eval()
    cells = torch.tensor([[0, 7, 1, 1], [0, 7, 1, 1], [0, 7, 2, 1]], dtype=torch.int32).T
    voxels = SparseVoxels(cells, torch.tensor([0.0, 1, 0]), 2, 8)
    torch.testing.assert_close(model(voxels), model(voxels.dense()))
