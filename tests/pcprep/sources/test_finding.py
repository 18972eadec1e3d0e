import json

import pcprep
from tests.datasets import box_off, cloud, npy, write_folder


def test_a_folder_stands_for_its_shapes_and_not_for_their_sidecars_buffers_or_paperwork(tmp_path):
    gltf = json.dumps({"asset": {"version": "2.0"}, "buffers": [{"uri": "data/duck.bin", "byteLength": 4}]}).encode()
    shapes = {"a.npy": npy(cloud(0)), "b/box.off": box_off(1, 2, 3), "duck.gltf": gltf, "scan.bin": bytes(16)}
    others = {"a_colors.npy": npy(cloud(1)), "data/duck.bin": bytes(4), "README.txt": b"Mine", ".old/c.off": b""}
    write_folder(tmp_path, shapes | others)
    assert pcprep.find_files([str(tmp_path)]) == ([tmp_path / name for name in shapes], {})


def test_a_named_file_stands_for_itself_and_a_folder_with_no_shapes_is_a_failure(tmp_path):
    write_folder(tmp_path, {"a.npy": b"", "a_colors.npy": b"", "docs/notes.md": b""})
    files, failures = pcprep.find_files([tmp_path / "a_colors.npy", tmp_path / "docs"])
    assert (files, list(failures)) == ([tmp_path / "a_colors.npy"], [str(tmp_path / "docs")])
