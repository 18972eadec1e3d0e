"""The denser clouds that an output was made from, of which scans are simulated."""

from dataclasses import replace

from pcprep import InputError, Output, Resample, Schema, Shards, open_version

SOURCES = 5
"""How many dense points of a mesh are loaded, for each point of its sample."""


def dense_clouds(shards: Shards, schema: Schema) -> tuple[Shards, Schema]:
    """Return the clouds that `shards` were picked from, and what to load of them for the fields of `schema`.

    A view has about a third of a shape's points, so that of a sample would be far sparser than a prepared scan.
    """
    output = resampled(Output(shards.path, shards.manifest), ("fps",), "--scan")
    dense = output.open(shards.split)
    longest = output.longest or output.schema.npoint or 0
    # A mesh's points are shuffled, so some of them will do. A cloud's may be in its file's order.
    is_shuffled = dense.notes.get("meshes") == len(dense)
    return dense, replace(schema, npoint=min(longest, SOURCES * (schema.npoint or 0)) if is_shuffled else longest)


def resampled(output: Output, stages: tuple[str, ...], option: str) -> Output:
    """Return the output of `pcprep resample` that this one is, or that one of these stages has made it from."""
    names = list(output.lineage.settings)
    if names == [Resample.name]:
        return output
    if names not in ([Resample.name, stage] for stage in stages):
        raise InputError(
            f"{option} needs whole shapes, and the stage {names[-1]} of {output.path} may have changed them"
        )
    place = output.path.resolve().parent / Resample(output.lineage.settings[Resample.name]["points"]).output
    if dense := open_version(place, output.manifest.parent_digest):
        return dense
    raise InputError(
        f"{option} takes its views from {place}, the denser clouds that {output.name} was made from, and those are "
        "gone or have changed. Copy them there, or make them again with `pcprep resample`"
    )
