"""What the wheel holds."""

import re
import subprocess
import zipfile

import pytest

# Every Linux that has the manylinux tag has these.
SYSTEM_LIBRARIES = {"ld", "libc", "libm", "libgcc_s", "libstdc++", "libz", "libdl", "libpthread"}
NOTICED_AS = {
    "libfmt": "fmt",
    "libhwy": "Highway",
    "libhwy_contrib": "Highway",
    "libzstd": "Zstandard",
    "libzip": "libzip",
    "libbz2": "bzip2",
    "libcrypto": "OpenSSL",
}


@pytest.fixture(scope="module")
def unpacked(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def extension(unpacked):
    [path] = unpacked.glob("spotweld/_core*.so")
    return path


def stem(library):
    return re.split(r"[-.]", library)[0]


def test_it_is_a_manylinux_wheel_under_25_mb(wheel):
    assert "manylinux" in wheel.name
    assert wheel.stat().st_size < 25e6


def test_it_holds_the_package_and_its_types_and_nothing_else(unpacked):
    names = {path.name for path in unpacked.iterdir() if path.suffix != ".dist-info"}
    assert names == {"spotweld", "spotweld.libs"}
    others = {x.name for x in unpacked.glob("spotweld/**/*.*") if x.suffix not in (".py", ".so")}
    assert others == {"py.typed", "_core.pyi"}


def test_it_brings_each_library_that_a_system_may_lack(unpacked, extension):
    bundled = list(unpacked.glob("spotweld.libs/*"))
    dynamic = subprocess.check_output(["readelf", "--dynamic", extension, *bundled], text=True)
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", dynamic)) - {path.name for path in bundled}
    assert {"libc"} <= set(map(stem, needed)) <= SYSTEM_LIBRARIES


def test_it_exports_only_its_entry_point(extension):
    symbols = subprocess.check_output(["nm", "--dynamic", "--defined-only", extension], text=True)
    assert [line.split()[-1] for line in symbols.splitlines()] == ["PyInit__core"]


def test_it_has_a_notice_for_each_library(unpacked):
    [notice] = unpacked.glob("*.dist-info/licenses/NOTICE")
    bundled = [NOTICED_AS[stem(path.name)] for path in unpacked.glob("spotweld.libs/*")]
    for name in "LLVM", "nanobind", *bundled:
        assert f"\n{name}: " in notice.read_text()
