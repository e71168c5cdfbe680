"""A damaged or hostile .pt2 file gets an error that names the cause, and runs no code."""

import json
import pickle
import random
import zipfile

import pytest
import torch
from torch import nn

from harness.deployed import Failed, Loaded, assert_near, save
from harness.scripting import script
from sweeps import damaged_models

pytestmark = pytest.mark.own_target
GRAPH, WEIGHTS = "model/models/model.json", "model/data/weights/model_weights_config.json"


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh())
    return save(model, tmp_path_factory.mktemp("good") / "model.pt2", [torch.ones(2, 4)])


def rewritten(good, path, changes, compression=zipfile.ZIP_STORED):
    """A change is bytes, None to drop the file, or a function that edits its JSON."""
    with zipfile.ZipFile(good) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            contents = changes.get(name, old.read(name))
            if callable(contents):
                contents(parsed := json.loads(old.read(name)))
                contents = json.dumps(parsed)
            if contents is not None:
                new.writestr(name, contents)
    return path


def weight(**changes):
    return {WEIGHTS: lambda x: x["config"]["0.weight"]["tensor_meta"].update(changes)}


def node(number, **changes):
    return {GRAPH: lambda x: x["graph_module"]["graph"]["nodes"][number].update(changes)}


def signature(**changes):
    return {GRAPH: lambda x: x["graph_module"]["signature"].update(changes)}


def ints(*numbers):
    return [{"as_int": number} for number in numbers]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({GRAPH: lambda x: x["schema_version"].update(major=9)}, "version 9.* which is newer"),
        ({"model/archive_version": b"1"}, "version 1, which is newer"),
        ({"model/archive_format": None}, "not one that torch.export.save wrote"),
        ({"model/byteorder": b"big"}, "big-endian"),
        ({GRAPH: b'{"graph_module": '}, "does not follow the export schema"),
        ({GRAPH: b"[" * 100000 + b"]" * 100000}, "nested more than 200 deep"),
        ({GRAPH: lambda x: x.pop("graph_module")}, "'graph_module' not found"),
        ({"model/data/weights/weight_0": b"1234"}, r"0.weight: f32\[3, 4\] needs 48 bytes"),
        ({"model/data/weights/weight_0": None}, "has no data/weights/weight_0"),
        ({WEIGHTS: lambda x: x["config"].pop("0.bias")}, "the weight 0.bias is missing"),
        (weight(sizes=ints(4, 3), strides=ints(3, 1)), r"is f32\[4, 3\], but the graph takes"),
        (weight(storage_offset={"as_int": 1}), "needs 52 bytes"),
        (weight(strides=ints(-4, 1)), "-4 is not from 0"),
        (weight(sizes=ints(2**30, 2**30)), "limit of 2.40 elements"),
        (weight(sizes=ints(2**18, 2**18), strides=ints(0, 0)), "passes the limit of 256 MiB"),
        (node(1, target="torch.ops.aten.grad.default"), "aten.grad"),
        (node(1, target="os.system"), "os.system"),
        (node(1, target="torch.ops.aten.sum.default"), r"gives f32\[\], but the file says"),
        (signature(output_specs=[]), "lists of outputs differ"),
        (signature(output_specs=[{"novelty": {}}]), "unknown kind novelty"),
        (node(1, inputs=[]), "tanh lacks its operand self"),
        ({GRAPH: lambda x: x.update(guards_code=["__import__('os')"])}, "cannot evaluate"),
        ({GRAPH: lambda x: x.update(guards_code=["(" * 10**5])}, "cannot evaluate"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(good, tmp_path, changes, message):
    with pytest.raises(Failed, match=f"(?s)cannot load .*bad.pt2: .*{message}"):
        Loaded(rewritten(good, tmp_path / "bad.pt2", changes))


def test_a_later_minor_version_and_compression_are_read(good, tmp_path):
    changes = {GRAPH: lambda x: (x["schema_version"].update(minor=99), x.update(novelty=1))}
    path = rewritten(good, tmp_path / "later.pt2", changes, zipfile.ZIP_DEFLATED)
    assert_near(Loaded(path)(torch.ones(2, 4)), Loaded(good)(torch.ones(2, 4)), 0)


def test_a_truncated_or_altered_file_is_refused(good, tmp_path):
    whole, path = good.read_bytes(), tmp_path / "bad.pt2"
    for length in 0, 10, len(whole) // 2, len(whole) - 1:
        path.write_bytes(whole[:length])
        with pytest.raises(Failed, match=r"truncated|not one that"):
            Loaded(path)
    elements = zipfile.ZipFile(good).read("model/data/weights/weight_0")
    path.write_bytes(whole.replace(elements, elements[::-1]))
    with pytest.raises(Failed, match="weight_0 is damaged: CRC error"):
        Loaded(path)


def test_a_zip_bomb_is_refused(good, tmp_path):
    changes = {"model/data/weights/weight_0": bytes(300 << 20)}
    with pytest.raises(Failed, match="passes the limit"):
        Loaded(rewritten(good, tmp_path / "bad.pt2", changes, zipfile.ZIP_DEFLATED))


def test_other_files_of_pytorchs_are_told_apart(tmp_path):
    torch.save({}, tmp_path / "saved")
    script(nn.ReLU()).save(tmp_path / "script")
    for name, message in {"saved": "torch.save", "script": "TorchScript", "no": "No such"}.items():
        with pytest.raises(Failed, match=message):
            Loaded(tmp_path / name)


def test_nothing_is_unpickled(good, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    trap = pickle.dumps(Trap())
    Loaded(rewritten(good, tmp_path / "a.pt2", {"model/data/sample_inputs/model.pt": trap}))
    pickled = {
        WEIGHTS: lambda x: x["config"]["0.weight"].update(use_pickle=True),
        "model/data/weights/weight_0": trap,
    }
    with pytest.raises(Failed, match=r"0.weight: it is pickled"):
        Loaded(rewritten(good, tmp_path / "b.pt2", pickled))
    assert not (tmp_path / "sprung").exists()


def test_random_damage_is_refused_or_harmless(tmp_path):
    models = damaged_models.originals(tmp_path)
    outcomes = {damaged_models.try_one(models, random.Random(i), tmp_path) for i in range(300)}
    assert outcomes == {"refused", "ran"}
