"""The files that the command reads and writes."""

import os
import pathlib
import pickle
import stat
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

from harness.agreement import counting
from harness.scripting import save, script

ARRAY = np.arange(24).reshape(2, 3, 4) - 5


def read_back(spotweld_command, word):
    spotweld_command(["run", "same.ir", word, "-o", "out.safetensors"])
    return safetensors.torch.load_file("out.safetensors")["output"]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_files_of_every_layout(spotweld_command, order, version):
    for dtype in ">f2 <f4 >f4 >f8 >i2 >i4 >i8 <i8 i1 >c8".split():
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, ARRAY.astype(dtype, order=order), version)
        got = read_back(spotweld_command, "x.npy")
        assert got.tolist() == ARRAY.tolist()
        assert got.numpy().dtype == np.dtype(dtype).newbyteorder("=")


def test_kernels_get_a_fortran_big_endian_array_right(spotweld_command):
    x = np.asfortranarray(ARRAY[0, :2, :3] / 4).astype(">f4", order="F")
    np.save("x.npy", x)
    spotweld_command("run sum.txt x.npy -o y.npy")
    np.testing.assert_allclose(np.load("y.npy"), np.exp(x).sum(1, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("array", [np.float32(2.5), np.zeros((0, 3), ">f4")])
def test_arrays_with_no_dimensions_or_no_elements(spotweld_command, array):
    np.save("x.npy", array)
    got = read_back(spotweld_command, "x.npy")
    assert (got.shape, got.tolist()) == (array.shape, array.tolist())


def test_any_byte_but_0_is_true(spotweld_command):
    np.save("x.npy", np.array([0, 1, 2, 255], np.uint8).view(np.bool_))
    assert read_back(spotweld_command, "x.npy").view(torch.uint8).tolist() == [0, 1, 1, 1]


def test_a_file_is_known_by_what_it_holds(spotweld_command):
    np.save("x.npy", ARRAY)
    os.rename("x.npy", "a b=é.dat")
    assert read_back(spotweld_command, "a b=é.dat").tolist() == ARRAY.tolist()


@pytest.mark.parametrize("name", ["x.npy", "x.safetensors"])
def test_a_file_that_is_cut_anywhere_says_so(spotweld_command, name):
    np.save("x.npy", np.ones(5, np.float32))
    safetensors.torch.save_file({"x": torch.ones(5)}, "x.safetensors")
    whole = pathlib.Path(name).read_bytes()
    for length in (0, 3, 7, 9, 10, 30, len(whole) - 20, len(whole) - 1):
        pathlib.Path(name).write_bytes(whole[:length])
        assert f"{name} is cut short" in spotweld_command(f"run same.ir {name}", 2).err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: whole + whole, "has 148 bytes more than the float32[5]"),
        (lambda whole: whole.replace(b"(5,)", b"(4,)"), "has 4 bytes more"),
        (lambda whole: whole.replace(b"'descr'", b"'descr "), "damaged header"),
        (lambda whole: whole.replace(b"NUMPY\1", b"NUMPY\11"), "format version"),
        (
            lambda whole: whole.replace(b"(5,), }" + b" " * 15, b"(1000000000000000,), }"),
            "asks for",
        ),
        (lambda whole: whole.replace(b"<f4", b"<U1"), "elements of <U1"),
        (lambda whole: b"1.0,2.0,3.0\n", "neither a .npy nor a .safetensors"),
    ],
)
def test_a_damaged_npy_file_names_the_cause(spotweld_command, damage, cause):
    np.save("x.npy", np.ones(5, np.float32))
    pathlib.Path("x.npy").write_bytes(damage(pathlib.Path("x.npy").read_bytes()))
    assert cause in spotweld_command("run same.ir x.npy", 2).err


class MakesAFolderWhenUnpickled:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    "write",
    [
        lambda x, file: np.save(file, np.array([x], object)),
        pickle.dump,
        torch.save,
        lambda x, file: np.savez(file, np.array([x], object)),
    ],
)
def test_no_input_is_unpickled(spotweld_command, write):
    with open("x.npy", "wb") as file:
        write(MakesAFolderWhenUnpickled(), file)
    assert "never unpickled" in spotweld_command("run same.ir x.npy", 2).err
    assert not os.path.exists("unpickled")


@pytest.mark.parametrize("name", ["block.pt", "block.pt2"])
def test_a_damaged_program_names_the_file(spotweld_command, name):
    for lost in ("model.json", "/data.pkl"), ("weight_0", "/data/0"):
        with zipfile.ZipFile(name) as whole, zipfile.ZipFile(f"lacking_{name}", "w") as lacking:
            for member in whole.namelist():
                if not member.endswith(lost):
                    lacking.writestr(member, whole.read(member))
        error = spotweld_command(f"explain lacking_{name}", 2).err
        assert f"cannot load lacking_{name}" in error and "warnings above" not in error
    os.truncate(name, 700)
    assert "cut short" in spotweld_command(f"explain {name}", 2).err


def test_other_files_in_place_of_a_program(spotweld_command):
    np.save("x.npy", ARRAY)
    torch.save({"x": torch.ones(1)}, "weights.pt")
    pathlib.Path("bad.txt").write_text("spotweld graph 1\narguments 0\n%0 = f33[] iota()\n")
    for name, cause in {
        "absent.pt2": "cannot load absent.pt2: No such file",
        ".": "Is a directory",
        "x.npy": "The program comes first",
        "weights.pt": "holds no program",
        "bad.txt": "bad.txt: line 3, column 6",
    }.items():
        assert cause in spotweld_command(f"run {name}", 2).err


def several(x: torch.Tensor):
    y = (x + 1).relu()
    return {"rows": y, "columns": y.t()}, x.size(0), None


def test_safetensors_holds_nested_results_that_share_memory(spotweld_command):
    save(script(several), "several.pt")
    np.save("x.npy", ARRAY[0])
    spotweld_command("run several.pt x.npy -o y.safetensors")
    got = {name: x.tolist() for name, x in safetensors.torch.load_file("y.safetensors").items()}
    y = (ARRAY[0] + 1).clip(0)
    assert got == {"output.0.rows": y.tolist(), "output.0.columns": y.T.tolist(), "output.1": 3}


@pytest.mark.parametrize(
    ("line", "cause"),
    [("several.pt 2x2", "there are 3"), ("same.ir 2x2:bf16", "cannot hold bf16[2, 2]")],
)
def test_an_output_that_fails_leaves_the_old_file(spotweld_command, line, cause):
    save(script(several), "several.pt")
    pathlib.Path("y.npy").write_text("old")
    before = sorted(os.listdir())
    assert cause in spotweld_command(f"run {line} -o y.npy", 1).err
    assert (pathlib.Path("y.npy").read_text(), sorted(os.listdir())) == ("old", before)


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(28, "No space"), 1), (KeyboardInterrupt, 130)]
)
def test_a_write_that_stops_halfway_leaves_nothing(spotweld_command, monkeypatch, error, status):
    def write_half(file, *args, **kwargs):
        file.write(b"\x93NUMPY")
        raise error

    monkeypatch.setattr(np, "save", write_half)
    before = sorted(os.listdir())
    spotweld_command("run sum.txt -o y.npy", status)
    assert sorted(os.listdir()) == before


def test_an_output_keeps_its_link_and_its_permissions(spotweld_command):
    pathlib.Path("real.npy").touch(0o600)
    os.symlink("real.npy", "link.npy")
    spotweld_command("run sum.txt -o link.npy")
    assert np.load("real.npy").shape == (2, 1)
    assert os.path.islink("link.npy") and stat.S_IMODE(os.stat("real.npy").st_mode) == 0o600


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run sum.txt -o y.txt", "must end in .safetensors or .npy"),
        ("run sum.txt -o absent/y.npy", "there is no directory absent"),
        ("explain sum.txt --svg .", "it is a directory"),
        ("explain sum.txt --svg sum.txt", "it is the program"),
    ],
)
def test_a_bad_destination_is_refused(spotweld_command, line, cause):
    assert cause in spotweld_command(line, 2).err


def total(named: dict[str, torch.Tensor], scale: float):
    return (named["a"] * 2 + named["b.c"]) * scale


@pytest.mark.parametrize(
    "line",
    [
        "run same.ir x.npy -o x.npy",
        "run same.ir x=x.npy -o ./folder/../x.npy",
        "run same.ir x.npy -o soft.npy",
        "run same.ir soft.npy -o x.npy",
        "run same.ir x.npy -o hard.npy",
        "run same.ir all.safetensors:x -o all.safetensors",
        "run total.pt named.a=x.npy named.b.c=4 2 -o x.npy",
        "explain same.ir x.npy --svg x.npy",
        "explain same.ir x.npy --svg hard.ir",
    ],
)
def test_no_output_overwrites_an_input(spotweld_command, line):
    np.save("x.npy", ARRAY)
    safetensors.torch.save_file({"x": torch.ones(4), "y": torch.ones(2)}, "all.safetensors")
    save(script(total), "total.pt")
    os.mkdir("folder")
    os.symlink("x.npy", "soft.npy")
    os.link("x.npy", "hard.npy")
    os.link("same.ir", "hard.ir")
    before = {file: file.read_bytes() for file in pathlib.Path().glob("*.*")}
    assert "cannot write" in spotweld_command(line, 2).err
    assert {file: file.read_bytes() for file in pathlib.Path().glob("*.*")} == before


@pytest.mark.parametrize("name", ["0001", "4x8", "2,3", ":f32", "null"])
def test_a_file_whose_name_reads_as_something_else(spotweld_command, name):
    np.save("x.npy", ARRAY)
    os.rename("x.npy", name)
    for word in name, f"x={name}":
        assert read_back(spotweld_command, word).tolist() == ARRAY.tolist()


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_files(spotweld_command, write):
    write("one.npz", np.asfortranarray(ARRAY).astype(">i4"))
    write("two.npz", x=ARRAY, y=-ARRAY)
    for word, sign in ("one.npz", 1), ("x=two.npz", 1), ("two.npz:y", -1):
        assert read_back(spotweld_command, word).tolist() == (sign * ARRAY).tolist()
    whole = pathlib.Path("one.npz").read_bytes()
    for damaged in whole[:-30], whole[:100] + bytes([whole[100] ^ 255]) + whole[101:]:
        pathlib.Path("one.npz").write_bytes(damaged)
        assert "damaged" in spotweld_command("run same.ir one.npz", 2).err


@pytest.mark.parametrize(
    "words",
    ["all.npz 3", "named=all.npz scale=3", "named.a=a.npy named=all.npz:b.c 3"],
)
def test_a_dict_of_tensors(spotweld_command, words):
    save(script(total), "total.pt")
    np.save("a.npy", ARRAY)
    np.savez("all.npz", **{"a": ARRAY, "b.c": ARRAY + 1})
    with counting() as grown:
        report = spotweld_command(f"run total.pt {words} -o y.npy --json").data
    assert grown["launched"] == 1
    assert np.load("y.npy").tolist() == (ARRAY * 9 + 3).tolist()
    assert report["inputs"][0]["value"]["a"] == {"dtype": "i64", "shape": [2, 3, 4]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("2x2", "give each item as named.KEY=INPUT"),
        ("named.a=2 named.a=2", "named.a is given twice"),
        ("scale.a=2", "names an item"),
    ],
)
def test_a_wrong_dict_is_named(spotweld_command, words, cause):
    save(script(total), "total.pt")
    assert cause in spotweld_command(f"run total.pt {words}", 2).err


def test_a_spotweld_graph_in_utf_16(spotweld_command):
    path = pathlib.Path("sum.txt")
    expected = spotweld_command("run sum.txt").out
    path.write_text(path.read_text(), "utf-16")
    assert spotweld_command("run sum.txt").out == expected
