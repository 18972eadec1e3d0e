"""The report on a dataset of scenes, from the blocks of one output."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, zip_longest

import numpy as np
from PIL import Image

from pcprep.fields import SEGMENT
from pcprep.output import Output
from pcprep.progress import counted
from pcprep.report.coloring import OWN_COLORS, legend_palette
from pcprep.report.overview import SceneFigure, blocks_panel, scenes_of, values_of
from pcprep.report.views import Views
from pcprep.sources.layouts import SPLITS
from pcprep.sources.legend import Legend

_PICTURED, _PIXELS = 24, 340


@dataclass(frozen=True, eq=False)
class SceneFindings:
    outputs: list[Output]

    @cached_property
    def base(self) -> Output:
        """The output that has kept the most points."""
        return max(self.outputs, key=lambda output: output.manifest.notes.get("kept", 0))

    @cached_property
    def legend(self) -> Legend:
        return self.base.lineage.legend or Legend()

    @cached_property
    def splits(self) -> list[str]:
        return sorted(self.base.manifest.splits, key=SPLITS.index)

    @cached_property
    def scenes(self) -> dict[str, str]:
        """The split of each scene."""
        return dict(sorted(scenes_of(self.base).items()))

    @cached_property
    def blocks(self) -> Counter[str]:
        return Counter(owner for shard in self.base.manifest.all_shards for owner in shard.owners)

    @cached_property
    def _counts(self) -> list[Counter[str]]:
        """The notes of each split."""
        shards = self.base.manifest.shards
        return [sum((Counter(shard.notes) for shard in shards[split]), Counter()) for split in self.splits]

    @cached_property
    def indices(self) -> list[int]:
        """Those of the classes that the legend states, or else of those that occur."""
        found = {int(note[6:]) for notes in self._counts for note in notes if note.startswith("class:")}
        return list(range(len(self.legend.classes))) or sorted(found)

    @property
    def classes(self) -> list[str]:
        return list(map(self.legend.name, self.indices))

    @cached_property
    def balance(self) -> np.ndarray:
        """(classes, splits) numbers of kept points."""
        counts = [[notes[f"class:{index}"] for notes in self._counts] for index in self.indices]
        return np.array(counts, np.int64).reshape(-1, len(self.splits))

    @property
    def unlabelled(self) -> np.ndarray:
        return np.array([notes["kept"] for notes in self._counts]) - self.balance.sum(axis=0)

    @cached_property
    def _palette(self) -> np.ndarray:
        return legend_palette(self.legend, self.indices)

    @property
    def colors(self) -> list[str]:
        return ["#" + bytes((255 * self._palette[index]).round().astype(np.uint8)).hex() for index in self.indices]

    @cached_property
    def skipped(self) -> dict[str, str]:
        return {name: cause for output in self.outputs for name, cause in output.manifest.skipped.items()}

    @cached_property
    def shared(self) -> list[list[str]]:
        """The ids of each set of identical files that is in more than one split."""
        copies = defaultdict(set)
        for shard in self.base.manifest.all_shards:
            for owner, origin in zip(shard.owners, shard.origins, strict=True):
                copies[origin].add(owner)
        return sorted(sorted(names) for names in copies.values() if len({self.scenes[name] for name in names}) > 1)

    @property
    def summary(self) -> str:
        return (
            f"{counted(len(self.scenes), 'scene')} with {counted(len(self.classes), 'class', 'classes')}; "
            f"{len(self.skipped):,} skipped, {len(self.shared):,} in more than one split"
        )

    def pictures(self) -> dict[str, list[Image.Image]]:
        """Return some scenes of every split, from above and from the side."""
        by_split = ([name for name, own in self.scenes.items() if own == split] for split in self.splits)
        chosen = set(islice(filter(None, chain(*zip_longest(*by_split))), _PICTURED))
        return {name: self._views(name) for name in self.scenes if name in chosen}

    def _views(self, name: str) -> list[Image.Image]:
        panel = blocks_panel(self.base, name, [SEGMENT.name, OWN_COLORS.name])
        assert panel is not None
        figure = SceneFigure(name, "", [panel], self.legend, "")
        coloring = figure.coloring(SEGMENT.name if SEGMENT.name in self.base.schema else None)
        assert coloring is not None
        colors = replace(coloring, palette=self._palette).colors_of(values_of(panel.cloud)[coloring.name])
        views = Views.of(panel.cloud.points, _PIXELS, _PIXELS).draw(panel.cloud.points, colors, panel.outlines)
        return [view.quantize(64, Image.Quantize.FASTOCTREE) for view in views]
