import re
from pathlib import Path

from tests.datasets import box_off, mesh_files, write_folder

ROOT = Path(__file__).parents[1]


def test_the_python_examples_of_the_training_page_run(cli):
    write_folder(Path("demo"), mesh_files())
    Path("chair.off").write_bytes(box_off(2, 3, 4))
    cli("import demo")
    cli("fps")
    examples, names = re.findall(r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL), {}
    exec("\n".join(examples), names)
    assert names["loss"].isfinite()
    assert sorted(path.name for path in Path("runs").iterdir()) == ["mine", "own"]


def test_every_link_between_pages_leads_to_a_file():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    targets = [page.parent / link for page in pages for link in re.findall(r"\]\(([\w/.-]+)[)#]", page.read_text())]
    assert targets
    assert [target for target in targets if not target.exists()] == []
