"""Outputs of format 1, beyond the frozen ones of tests/released."""

import json
import shutil
from pathlib import Path

import pytest

import pcprep
from pcprep.sources.record import load_source
from pcprep.store.manifest import load_manifest

COLORS = {
    "vertices": lambda rows, count: [
        b"COFF",
        rows[1],
        *(row + b" 255 0 0 255" for row in rows[2 : 2 + count]),
        *rows[2 + count :],
    ],
    "faces": lambda rows, count: [*rows[: 2 + count], *(row + b" 255 0 0" for row in rows[2 + count :]), b"# The end"],
}


@pytest.mark.parametrize("colored", COLORS.values(), ids=list(COLORS))
def test_an_output_of_colored_off_files_is_made_again_with_their_colors(cli, colored):
    shutil.unpack_archive(Path(__file__).parents[2] / "released/format-1.zip")
    [points], [sample, *_] = (sorted(Path("cache/shapes").glob(name)) for name in ("points-*", "fps-*"))
    for file in Path("shapes").rglob("*.off"):
        rows = file.read_bytes().splitlines()
        file.write_bytes(b"\n".join(colored(rows, int(rows[1].split()[0]))))

    # That release passed over colours, so with these files only the source's digest and checksums would differ.
    old = json.loads(Path("cache/shapes/source.json").read_text())
    source = load_source(pcprep.import_dataset("shapes", name="shapes").path)
    old |= {"location": source.location, "digest": source.digest, "files": [one[:4] for one in source.files.values()]}
    Path("cache/shapes/source.json").write_text(json.dumps(old))
    before = load_manifest(points).source_digest
    for manifest in Path("cache/shapes").glob("*/manifest.json"):
        manifest.write_text(manifest.read_text().replace(before, source.digest))
    assert load_manifest(points).versions[".off"] == 2

    output = pcprep.open_dataset().make(pcprep.open_output(sample).lineage.chain[-1])[0]
    assert output.open()[0]["colors"][0].tolist() == [1, 0, 0]
