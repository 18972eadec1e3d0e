import base64
import io
from html.parser import HTMLParser
from pathlib import Path

from PIL import Image

from pcprep.report import page
from tests.datasets import box_off, cloud, mesh_files, npy, write_folder


class Page(HTMLParser):
    """The elements of a report, and the text of the table rows under each heading."""

    def __init__(self, path="report.html"):
        super().__init__()
        self.elements, self.rows, self.text, self._row = [], {}, "", []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "h2":
            self._section = self.rows[dict(attributes)["id"]] = []
        if tag == "tr":
            self._row = []

    def handle_endtag(self, tag):
        if tag == "tr":
            self._section.append(tuple(self._row))

    def handle_data(self, data):
        self.text += data
        self._row += [data] * bool(data.strip())

    @property
    def pictures(self):
        return [attributes for tag, attributes in self.elements if tag == "img"]


def test_balance_copies_and_short_and_skipped_shapes(cli, small_shards):
    files = mesh_files(train=3, test=1) | {
        "bed/val/other.off": box_off(1, 1, 1),
        "bed/train/twice.off": box_off(3, 2, 5, lean=1),  # As bed_0000, but in the same split.
        "table/train/scan.npy": npy(cloud(0, 40)),
        "table/train/broken.off": b"OFF\n8 6 0\n",
    }
    files["table/test/renamed.off"] = files["bed/train/bed_0001.off"].replace(b"\n", b"\r\n")
    # The same centre and scale, but another shape.
    files["bed/train/along_x.npy"] = npy([[1, 0, 0], [-1, 0, 0]])
    files["bed/test/along_y.npy"] = npy([[0, 1, 0], [0, -1, 0]])
    cli(f"import {write_folder(Path('shapes'), files)}")
    cli("resample --points 64 --skip-bad")
    assert cli("report") == "report.html: 18 shapes in 3 classes; 3 short, 1 skipped, 1 in more than one split\n"
    found = Page()
    assert found.rows["balance"] == [
        ("class", "train", "val", "test"),
        ("bed", "5", "1", "2"),
        ("night_stand", "3", "0", "1"),
        ("table", "4", "0", "2"),
        ("all classes", "12", "1", "5"),
    ]
    assert found.rows["shared"][1:] == [("bed, table", "bed_0001", "renamed")]
    assert "1 of the 5 test shapes can be found in train" in found.text
    assert found.rows["short"][1:] == [("along_x", "train", "2"), ("along_y", "test", "2"), ("scan", "train", "40")]
    [(name, cause)] = found.rows["skipped"][1:]
    assert (name, cause.partition(":")[0]) == ("broken", "table/train/broken.off")


def test_names_stay_text_and_the_page_needs_nothing_else(cli):
    names = ["$x$", "<b>=1+1", '<script>"&amp;', "größe", "{{ 7 * 7 }}"]
    files = {f"{name}/{split}/{name} {split}.off": box_off(1, 2, 3) for name in names for split in ("train", "test")}
    cli(f"import {write_folder(Path('shapes'), files)}")
    cli("report --out pages/mine.html")  # It makes the points that it needs.
    found = Page("pages/mine.html")
    assert [row[0] for row in found.rows["balance"][1:-1]] == names
    assert {picture["alt"] for picture in found.pictures} == {Path(file).stem for file in files}
    tags = [tag for tag, _ in found.elements]
    assert (tags.count("script"), tags.count("b")) == (0, tags.count("a"))  # Each link at the top has one.
    addresses = [one[key] for _, one in found.elements for key in ("src", "href") if key in one]
    assert all(address.startswith(("#", "data:")) for address in addresses)
    picture = Image.open(io.BytesIO(base64.b64decode(found.pictures[0]["src"].partition(",")[2])))
    assert len(picture.getcolors()) > 4


def test_what_the_limits_leave_out_is_counted(cli, monkeypatch):
    files = {f"c{n}/{split}/{n}{split}.npy": npy(cloud(n, 20)) for n in range(5) for split in ("train", "test")}
    cli(f"import {write_folder(Path('shapes'), files)}")
    monkeypatch.setattr(page, "LIMITS", dict.fromkeys(page.LIMITS, 2))
    monkeypatch.setattr(page, "SHEET_PICTURES", 4)
    cli("report")
    found = Page()
    assert len(found.pictures) == 2 + 2
    assert all(f"And {rest}." in found.text for rest in ("3 more classes", "3 more rows", "8 more shapes"))
