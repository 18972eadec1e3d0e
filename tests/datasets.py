"""Small synthetic datasets, as dicts from file names to bytes, and ways to put them on disk."""

import io
import json
import random
import tarfile
import zipfile
from itertools import product

import h5py
import numpy as np

from pcprep import open_shards
from pcprep.cache import published_outputs
from pcprep.store.manifest import load_manifest

CLASSES = ["bed", "night_stand", "table"]
NAMED_NORMALS = "x,y,z,nx,ny,nz"
BOX_FACES = ["0 1 3 2", "4 6 7 5", "0 4 5 1", "2 3 7 6", "0 2 6 4", "1 5 7 3"]


def box_off(width, depth, height, lean=0):
    corners = [f"{x + lean * (z > 0)} {y} {z}" for x, y, z in product((0, width), (0, depth), (0, height))]
    return "\n".join(["OFF", "8 6 0", *corners, *(f"4 {face}" for face in BOX_FACES), ""]).encode()


def mesh_files(train=4, test=2):
    """Leaning boxes with whole-number corners, so that they are the same on every machine."""
    return {
        f"{name}/{'train' if number < train else 'test'}/{name}_{number:04}.off": box_off(
            3 + number, 2 + 4 * label, 5, lean=1 + label
        )
        for (label, name), number in product(enumerate(CLASSES), range(train + test))
    }


def cloud(seed, count=64, normals=False):
    """Points in a box that is tallest along Y, with normals that point along Y."""
    stream = random.Random(seed)
    points = np.array([[stream.random() for _ in range(3)] for _ in range(count)]).round(4) * [1, 8, 2]
    return np.hstack([points, np.tile([0, 1, 0], (count, 1))]) if normals else points


def npy(array):
    """Six columns are saved with names, since unnamed normals of 0,1,0 may as well be green."""
    if np.shape(array)[1:] == (6,):
        array = np.rec.fromarrays(array.T, names=NAMED_NORMALS)
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def txt(array):
    header = NAMED_NORMALS if np.shape(array)[1:] == (6,) else ""
    np.savetxt(buffer := io.BytesIO(), array, fmt="%.6f", delimiter=",", header=header)
    return buffer.getvalue()


def hdf5(**arrays):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip")
    return buffer.getvalue()


def lines(names):
    return "".join(f"{name}\r\n" for name in names).encode()


def resampled_files():
    """Laid out as modelnet40_normal_resampled. The smaller subset lacks the first class."""
    files = {f"{name}/{name}_{n:04}.txt": txt(cloud(f"{name}{n}", normals=True)) for name in CLASSES for n in (1, 2, 3)}
    for subset, classes in (("modelnet40", CLASSES), ("modelnet10", CLASSES[1:])):
        files[f"{subset}_shape_names.txt"] = lines(classes)
        files[f"{subset}_train.txt"] = lines(f"{name}_{n:04}" for name in classes for n in (1, 2))
        files[f"{subset}_test.txt"] = lines(f"{name}_0003" for name in classes)
    return files


def modelnet_hdf5_files():
    """Laid out as modelnet40_ply_hdf5_2048. The cloud of `<class>_000n` is `cloud(n)`."""
    files = {"shape_names.txt": lines(CLASSES)}
    tables = {("train", 0): {1: 2, 2: 0, 3: 1}, ("train", 1): {4: 1}, ("test", 0): {5: 0, 6: 2}}
    for (split, part), labels in tables.items():
        clouds = np.array([cloud(n, normals=True) for n in labels], np.float32)
        column = np.array(list(labels.values()), np.uint8)[:, None]
        files[f"ply_data_{split}{part}.h5"] = hdf5(data=clouds[..., :3], normal=clouds[..., 3:], label=column)
        names = [f"{CLASSES[label]}/{CLASSES[label]}_{n:04}.ply" for n, label in labels.items()]
        files[f"ply_data_{split}_{part}_id2file.json"] = json.dumps(names).encode()
        listed = lines([f"data/modelnet40_ply_hdf5_2048/ply_data_{split}{part}.h5"])
        files[f"{split}_files.txt"] = files.get(f"{split}_files.txt", b"") + listed
    return files


def inside(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def write_folder(path, files):
    for name, content in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return path


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def write_tar(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


WRITERS = {"": write_folder, ".zip": write_zip, ".tar.gz": write_tar}


def digests(dataset):
    """Of each output, once every shard has been read."""
    for output in published_outputs(dataset):
        for split in load_manifest(output).splits:
            open_shards(output, split)[:]
    return {output.name: load_manifest(output).digest for output in published_outputs(dataset)}


def shard_paths(output):
    return [output / "shards" / shard.file for shard in load_manifest(output).all_shards]


def snapshot(folder):
    """Changes when a file under `folder` is added, removed or written."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def flip_a_byte(path, offset=-1):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)
