"""Labelled copies of surveys, which are streamed."""

import gzip
import struct

import laspy
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList
from numpy.testing import assert_array_equal

import pcprep
from pcprep.export import labelled_las
from pcprep.formats import las
from tests.surveys import save, survey

LABELS = np.arange(300) % 31


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(las, "CHUNK_POINTS", 128)


def with_confidence(path, out, number=9):
    with pcprep.open_scene(path, 1) as scene:
        scene.classify(lambda block: np.full((len(block.points), 1), 0.5))
        return scene.write(out, [number], confidence=True)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_every_byte_stays_but_for_the_classes_and_the_signature(tmp_path, point_format, suffix):
    made = survey(300, point_format=point_format)
    made.add_extra_dim(laspy.ExtraBytesParams("range", "3i2"))
    made.range, made.key_point = np.arange(900).reshape(-1, 3), LABELS % 2
    made.vlrs.append(laspy.VLR("LASF_Projection", 2112, "", b'PROJCS["mine"]\0\0\0'))
    path = save(made, tmp_path / f"a{suffix}")
    before = path.read_bytes()
    copy = pcprep.write_labelled(path, LABELS, tmp_path / "out")
    made.classification = LABELS
    assert laspy.read(copy).points.array.tobytes() == made.points.array.tobytes()
    front = laspy.read(path).header.offset_to_point_data
    assert copy.read_bytes()[:front] == before[:58] + b"labelled by pcprep".ljust(32, b"\0") + before[90:front]
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["a.las", "a.laz", "a.las.gz"])
def test_extended_records_stay_and_the_index_of_copc_goes(tmp_path, name):
    made = survey(300)
    made.vlrs.append(laspy.VLR("COPC", 1, "", bytes(160)))
    made.evlrs = VLRList([laspy.VLR("COPC", 1000, "", bytes(32)), laspy.VLR("mine", 7, "", b"kept" * 20_000)])
    data = save(made, tmp_path / name.removesuffix(".gz")).read_bytes().replace(b"COPC", b"copc")
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    data = with_confidence(tmp_path / name, tmp_path / "out").read_bytes()
    copy = laspy.read(data := gzip.decompress(data) if name.endswith(".gz") else data)
    assert [record.record_data for record in copy.evlrs] == [b"kept" * 20_000]
    assert b"copc" not in data
    assert_array_equal(copy.Z, made.Z)


def test_waveforms_are_still_found_once_a_class_has_needed_a_wider_format(tmp_path):
    data = bytearray(save(made := survey(300, point_format=4, version="1.3"), tmp_path / "a.las").read_bytes())
    data[6] |= 2
    struct.pack_into("<Q", data, 227, len(data))
    waveforms = struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 5) + b"waves"
    (tmp_path / "a.las").write_bytes(data + waveforms)
    data = with_confidence(tmp_path / "a.las", tmp_path / "out", number=64).read_bytes()
    copy = laspy.read(data)
    assert data[copy.header.start_of_waveform_data_packet_record :] == waveforms
    assert (copy.point_format.id, set(copy.classification), len(copy.evlrs)) == (9, {64}, 1)
    assert_array_equal(copy.header.number_of_points_by_return[:3], np.bincount(made.return_number)[1:])
    for name in "X", "synthetic", "return_number", "user_data":
        assert_array_equal(copy[name], made[name])


@pytest.mark.parametrize("is_described", [True, False])
def test_confidence_follows_the_files_own_extra_bytes_and_takes_no_name_of_theirs(tmp_path, is_described):
    made = survey(300)
    made.add_extra_dim(laspy.ExtraBytesParams("confidence", "u2"))
    made.confidence = LABELS
    data = save(made, path := tmp_path / "a.laz").read_bytes()
    path.write_bytes(data if is_described else data.replace(b"LASF_Spec", b"Unheard__"))
    copy = laspy.read(with_confidence(path, tmp_path / "out"))
    theirs, ours = copy.point_format.extra_dimension_names
    assert ours == ("confidence_2" if is_described else "confidence")
    assert np.array(copy[theirs]).tobytes() == LABELS.astype("<u2").tobytes()
    assert set(copy[ours]) == {0.5}


def test_what_a_kill_would_leave_is_no_survey_and_the_next_run_removes_it(tmp_path, monkeypatch):
    path, out, left = save(survey(300), tmp_path / "a.las"), tmp_path / "out", {}

    def killed(survey, places, header, copy):
        copy.flush()
        left.update({file: file.read_bytes() for file in out.iterdir()})
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(labelled_las, "_copy_extended_records", killed)
        pcprep.write_labelled(path, LABELS, out)
    [(file, content)] = left.items()
    with pytest.raises(laspy.LaspyException, match="signature"):
        laspy.read(content)
    file.write_bytes(content)
    assert [pcprep.write_labelled(path, LABELS, out)] == list(out.iterdir())
