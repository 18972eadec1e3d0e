"""`pctrain export`. Writing a file takes seconds, so most tests run the module that would be traced."""

import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import pcprep
import pctrain
from pcprep import InputError, PcprepError, Shape
from pctrain.export import publish
from pctrain.export.graph import graph_of
from pctrain.export.operators import PlainOperators
from pctrain.network import Network
from tests.pctrain.objects import cloud
from tests.pctrain.own_modules import Labeller, Mean


@pytest.fixture(scope="module")
def segmenter(objects, tmp_path_factory):
    return pctrain.fit(Labeller(), objects, out=tmp_path_factory.mktemp("run"), epochs=2, test=False, quiet=True)


@pytest.fixture(scope="module")
def classifier(boxes, tmp_path_factory):
    return pctrain.fit(Mean(), boxes / "fps-32", out=tmp_path_factory.mktemp("run"), epochs=1, test=False, quiet=True)


def points_of(size, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (size, 3)).astype(np.float32) * np.float32([3, 2, 1]) + 10


def graph(run, **settings):
    return graph_of(run, run.network, pctrain.Exporting(**settings))


def probabilities(run, shape, **options):
    [answer] = run.predict(shape, **options)
    return [answer.probabilities[name] for name in run.classes]


def test_onnxruntime_labels_any_cloud_as_predict_does(segmenter, cli, capfd):
    printed = cli(
        f"pctrain export {segmenter.folder} --model {Path(__file__).parent}/own_modules.py:Labeller --out model.onnx"
    )
    assert "takes points: (N, 3) float32, with Z up" in printed
    model, session = onnx.load("model.onnx"), onnxruntime.InferenceSession("model.onnx")
    assert [one.domain for one in model.opset_import] == [""]
    assert str(Path(pctrain.__file__).parent).encode() not in Path("model.onnx").read_bytes()
    assert not capfd.readouterr().err
    numbers = np.array(json.loads(session.get_modelmeta().custom_metadata_map["numbers"]))
    for points in points_of(2), cloud("post", 1).points.astype(np.float32), points_of(10_500):
        points[3::50] = np.nan
        [shares] = session.run(None, {"points": points})
        labels = np.where(shares.any(1), numbers[shares.argmax(1)], -1)
        np.testing.assert_array_equal(labels, segmenter.predict(points)[0].labels)
        np.testing.assert_allclose(shares.sum(1), labels >= 0, atol=1e-6)
    np.save("chair.npy", points_of(50))
    [example] = re.findall(r"```py\n(.*?)```", (Path(__file__).parents[2] / "docs/serving.md").read_text(), re.DOTALL)
    exec(example, found := {})
    assert found["probabilities"].shape == (50, len(found["classes"]))
    for points in np.zeros((0, 3), np.float32), np.ones((5, 3), np.float32), np.full((70, 3), np.nan, np.float32):
        [shares] = session.run(None, {"points": points})
        assert shares.shape == (len(points), len(numbers))
        assert np.isnan(shares).all()


def test_a_pt2_takes_features_and_needs_no_operator_of_ours(tmp_path):
    shapes = [Shape(points_of(40, seed), attributes={"intensity": points_of(40, seed)[:, 0]}) for seed in range(6)]
    data = pcprep.from_arrays(shapes, ["a", "b"] * 3, name="mine", cache=tmp_path / "cache").fps(16)
    model = torch.nn.Sequential(pctrain.PooledMLP(6, [8, 2]))
    run = pctrain.fit(
        model, data, out=tmp_path / "run", epochs=1, features="intensity,size,height", test=False, quiet=True
    )
    file = run.export(tmp_path / "new" / "model.pt2", up="y")
    with zipfile.ZipFile(file) as archive:
        assert not [
            name for name in archive.namelist() if re.search(rb"ops\.pctrain|pctrain/export", archive.read(name))
        ]
    extra = {"metadata.json": ""}
    module = torch.export.load(file.path, extra_files=extra).module()
    assert json.loads(extra["metadata.json"]) == file.metadata
    assert (file.metadata["classes"], list(file.metadata["inputs"])) == (["a", "b"], ["points", "intensity"])
    for points in points_of(3), points_of(500):
        shape = Shape(points, attributes={"intensity": points[:, 1]})
        found = module(torch.from_numpy(points), torch.from_numpy(points[:, 1].copy()))
        np.testing.assert_allclose(found, probabilities(run, shape, up="y"), atol=1e-5)
    assert all(one.requires_grad for one in model.parameters())


@pytest.mark.parametrize(
    ("name", "task"),
    [(name, task) for name in ("pointnet", "pointnet2", "dgcnn", "dela") for task in ("classify", "segment")]
    + [("pointnet2-mrg", "classify"), ("equivariant", "classify")],
)
def test_a_model_gives_the_same_logits_with_plain_operators(name, task):
    torch.manual_seed(0)
    model = pctrain.build_model(name, 5, **{"task": task, "categories": 2} if task == "segment" else {}).eval()
    for norm in (one for one in model.modules() if isinstance(one, torch.nn.BatchNorm1d)):
        for tensor in norm.weight, norm.bias, norm.running_mean:
            tensor.data.normal_(0, 0.5)
    inputs = [torch.rand(2, 40, 3), torch.eye(2)][: 1 + (task == "segment")]
    with torch.no_grad():
        expected = model(*inputs)
        for size in 1, 2:
            with PlainOperators():
                found = model(*(one[:size] for one in inputs))
            torch.testing.assert_close(found, expected[:size], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("name", "is_skipped"), [("dela", True), ("equivariant", False)])
def test_a_models_own_fps_is_skipped_only_on_the_sample_itself(classifier, name, is_skipped):
    run = replace(classifier, network=Network(pctrain.build_model(name, 3), "points", classifier.network.machine))
    module, points = graph(run), points_of(100)
    module.rehearse(torch.from_numpy(points))
    assert module.is_ordered == is_skipped
    np.testing.assert_allclose(module(torch.from_numpy(points)), probabilities(run, points), atol=1e-5)


def test_only_a_calibrated_classifier_gives_its_novelty(classifier, segmenter):
    for points in points_of(20), points_of(300):
        shares, novelty = graph(classifier, novelty=True)(torch.from_numpy(points))
        np.testing.assert_allclose(shares, probabilities(classifier, points), atol=1e-6)
        np.testing.assert_allclose(novelty, classifier.predict(points)[0].novelty, rtol=1e-4)
    with pytest.raises(InputError, match="cannot tell novelty"):
        graph(segmenter, novelty=True)


def test_the_category_can_be_an_input(segmenter):
    module, points = graph(segmenter, takes_category=True), points_of(90)
    metadata = module.description()
    assert list(metadata["inputs"]) == ["points", "category"]
    assert module(torch.from_numpy(points), torch.tensor(-1)).isnan().all()
    for number, category in enumerate(metadata["categories"]):
        labels = np.take(metadata["numbers"], module(torch.from_numpy(points), torch.tensor(number)).argmax(1))
        np.testing.assert_array_equal(labels, segmenter.predict(points, category=category)[0].labels)


@pytest.mark.parametrize(("formats", "up"), [({".pts": "y"}, "y"), ({".pts": "y", ".npy": "x"}, "x")])
def test_the_up_axis_is_that_of_training(classifier, formats, up):
    def trained_on(formats):
        recipe = classifier.data.recipe | {"source": {"up": "y", "formats": formats}}
        return replace(classifier, data=replace(classifier.data, recipe=recipe))

    assert graph(trained_on(formats)).up == up
    with pytest.raises(InputError, match=r"had Y and Z up.*--up"):
        graph(trained_on({".pts": "y", ".off": "z"}))


@pytest.mark.parametrize(
    ("changes", "out", "settings", "message"),
    [
        ({}, "mine.onnx", {}, "mine.onnx exists, and an export never overwrites"),
        ({}, "model.pt", {}, "must end in .onnx or .pt2"),
        ({}, "model.pt2", {"takes_category": True}, "--takes-category would have no effect"),
        ({}, "model.pt2", {"up": "w"}, "up must be one of"),
        ({"task": "scene"}, "model.pt2", {}, "labels scenes"),
        ({"takes": "voxels", "architecture": "voxnet"}, "model.pt2", {}, "voxnet takes voxels"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_nothing_is_touched(
    classifier, tmp_path, changes, out, settings, message
):
    (tmp_path / "mine.onnx").write_text("mine")
    with pytest.raises(InputError, match=message):
        replace(classifier, **changes).export(tmp_path / out, **settings)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("mine.onnx", "mine")]


@pytest.mark.parametrize(("task", "message"), [("classifier", "a probability differs"), ("segmenter", "another part")])
def test_a_file_that_answers_otherwise_is_not_published(request, tmp_path, monkeypatch, task, message):
    class Reversing:
        def write(self, program, description, path):
            path.touch()
            self.module = program

        def open(self, path):
            return lambda arrays: [self.module(*map(torch.from_numpy, arrays)).roll(1, -1).numpy()]

    monkeypatch.setattr(publish, "_traced", lambda graph, inputs: graph)
    monkeypatch.setitem(publish.FORMATS, ".pt2", Reversing)
    with pytest.raises(PcprepError, match=f"was not written.*{message}"):
        request.getfixturevalue(task).export(tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())


def test_a_model_that_branches_on_values_gets_one_message(classifier, tmp_path, capfd):
    class Branching(Mean):
        def forward(self, points):
            return super().forward(points if points.sum() > 0 else -points)

    run = replace(classifier, network=Network(Branching(), "points", classifier.network.machine))
    with pytest.raises(PcprepError, match=r"Mean cannot be exported.*branch.*Torch says: .*data-dependent"):
        run.export(tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())
    assert not capfd.readouterr().err
