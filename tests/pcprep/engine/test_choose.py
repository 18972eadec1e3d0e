import pytest

from pcprep import Fps, PcprepError, Voxelize, open_output


def test_a_cache_a_dataset_and_an_output_all_lead_to_the_only_fit(prepared):
    for path in (prepared.parent, prepared, prepared / "fps-32"):
        assert open_output(path, Fps(1024)).path == prepared / "fps-32"


def test_among_several_only_the_preferred_one_is_chosen(cli, prepared):
    cli("fps --npoint 16")
    assert open_output(prepared.parent, Fps(16)).path == prepared / "fps-16"
    with pytest.raises(PcprepError, match=r"(?s)fps-16.*fps-32"):
        open_output(prepared.parent, Fps(1024))


def test_among_several_datasets_one_must_be_named(cli, prepared):
    cli("import shapes --name twin")
    cli("fps --npoint 32 --points 64 --dataset twin")
    assert open_output("cache", Fps(32), "twin").path.parent.name == "twin"
    with pytest.raises(PcprepError, match=r"(?s)shapes/fps-32.*twin/fps-32"):
        open_output("cache", Fps(32))
    assert "--dataset: shapes, twin" in cli("fps", fails=True)


def test_a_missing_output_comes_with_the_command_that_makes_it(cli, prepared):
    cli("clean voxels-8")
    with pytest.raises(PcprepError) as refusal:
        open_output("cache", Voxelize(4))
    cli(str(refusal.value).splitlines()[-1].strip())
    assert open_output("cache", Voxelize(4)).path.name == "voxels-4"


def test_the_wrong_kind_of_path_is_refused(prepared):
    with pytest.raises(PcprepError, match="pcprep fps --npoint 1024"):
        open_output("nowhere", Fps(1024))
