"""Makes a wheel from pip stand alone: repair_wheel.py WHEEL FOLDER

tools/wheel runs this on Debian or Ubuntu, with auditwheel, nanobind, patchelf and wheel installed.

auditwheel copies each library that the wheel loads, with all that this library loads. So two are first linked again
from their static archives, with only the functions that rwflow calls. OpenBLAS then needs no Fortran runtime, and
libarchive no libxml2 or ICU.

auditwheel renames files, not symbols. If a package has loaded its BLAS with RTLD_GLOBAL, the module would call that
BLAS, and set it to one thread. So the two libraries bind to themselves, and the module calls them by private names.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RELINKED = ["libarchive", "libopenblas"]
PRIVATE_PREFIX = "rwflow_"
# The Debian packages of the libraries that are only headers, and so are compiled in.
HEADER_PACKAGES = ["libcli11-dev", "libprotozero-dev", "librandom123-dev", "nlohmann-json3-dev"]
# Where an installation of CUDA keeps its licences: the toolkit, and pip's packages.
CUDA_LICENCES = ["EULA.txt", "dist-info/nvidia_cuda_runtime-*/licenses/*", "nvidia_cuda_runtime-*/licenses/*"]


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"cannot repair the wheel: {' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def stem(library: str) -> str:
    """That of `libtbb.so.12`, and of auditwheel's `libtbb-0123abcd.so.12.8`, is `libtbb`."""
    return re.sub(r"(-[0-9a-f]{8})?\..*", "", library)


def loaded_by(binary: Path) -> dict[str, Path]:
    return {stem(name): Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", run("ldd", binary))}


def symbols(binary: Path, which: str) -> set[str]:
    return {line.split()[-1] for line in run("nm", "--dynamic", which, binary).splitlines()}


def relink(library: Path, wanted: set[str], folder: Path) -> set[str]:
    """Writes the library anew into the folder. It has those of the wanted names that it had, which are returned."""
    archive = library.with_name(stem(library.name) + ".a")
    if not archive.exists():
        sys.exit(f"cannot repair the wheel: {archive} is missing. Install the packages of tools/packages.txt.")
    names = wanted & symbols(library, "--defined-only")
    exports = folder / "exports.map"
    exports.write_text(f"{{ global: {PRIVATE_PREFIX}*; {'; '.join(sorted(names))}; local: *; }};")
    aliases = [f"-Wl,--defsym={PRIVATE_PREFIX}{name}={name}" for name in sorted(names)]
    flags = f"-Wl,-soname,{library.name},--version-script={exports},-Bsymbolic,--as-needed,-z,defs,-z,noexecstack"
    run("cc", "-shared", "-s", "-o", folder / library.name, flags, *aliases, archive, *loaded_by(library).values())
    return names


def copy_without_plugins(hwloc: Path, folder: Path) -> None:
    """Empties hwloc's search path. The plugins on a user's machine belong to another hwloc, and rwflow needs none."""
    (folder / hwloc.name).write_bytes(re.sub(rb"/(usr/lib[\w/-]*/hwloc\0)", rb"\0\1", hwloc.read_bytes()))


def prepare(tree: Path, folder: Path) -> dict[str, Path]:
    """Points the wheel's binaries at changed libraries in the folder. Returns what they loaded before."""
    (module,) = tree.glob("rwflow/_native.*.so")
    binaries = [module, tree / "rwflow/bin/rwflow"]
    libraries = {name: path for each in binaries for name, path in loaded_by(each).items()}
    wanted = {name for each in binaries for name in symbols(each, "--undefined-only")}
    private = [name for each in RELINKED for name in relink(libraries[each], wanted, folder)]
    copy_without_plugins(libraries["libhwloc"], folder)
    renames = folder / "renames.txt"
    renames.write_text("".join(f"{name} {PRIVATE_PREFIX}{name}\n" for name in private))
    run("strip", *binaries)
    run("patchelf", "--rename-dynamic-symbols", renames, module)
    for each in binaries:
        # auditwheel keeps only the entries that start at $ORIGIN. There pip puts NVIDIA's cuBLAS.
        search = [str(folder), run("patchelf", "--print-rpath", each).strip()]
        if cudart := libraries.get("libcudart"):
            search.append(f"$ORIGIN/{os.path.relpath(tree, each.parent)}/nvidia/cu{cudart.suffix[1:]}/lib")
        run("patchelf", "--force-rpath", "--set-rpath", ":".join(filter(None, search)), each)
    return libraries


def debian_licence(package: str) -> str:
    """Debian's file of copyrights, with the texts that it only refers to."""
    text = Path("/usr/share/doc", package, "copyright").read_text(encoding="utf-8")
    common = sorted({Path(each) for each in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text)})
    version = run("dpkg-query", "--show", "--showformat=${source:Package} ${source:Version}\n", package).splitlines()[0]
    texts = [f"{each}:\n\n{each.read_text(encoding='utf-8')}" for each in common if each.exists()]
    return "\n\n".join([f"From the Debian source package {version}.", text, *texts])


def licence_of(library: Path) -> str:
    real = library.resolve()
    if stem(library.name) == "libcudart":
        for found in (each for root in real.parents[1:4] for pattern in CUDA_LICENCES for each in root.glob(pattern)):
            return found.read_text(encoding="utf-8", errors="replace")
    # dpkg knows some of the files in /usr/lib by their paths in /lib.
    command = ["dpkg-query", "--search", str(real), str(real).removeprefix("/usr")]
    owner = subprocess.run(command, capture_output=True, text=True, check=False).stdout.partition(":")[0]
    if not owner:
        sys.exit(f"cannot repair the wheel: no licence is known for {real}. Build with the system's package of it.")
    return debian_licence(owner)


def first_comment(header: Path) -> str:
    return header.read_text(encoding="utf-8").partition("*/")[0] + "*/\n"


def add_licences(tree: Path, libraries: dict[str, Path]) -> None:
    vendored = [stem(each.name) for each in (tree / "rwflow.libs").iterdir()]
    texts = {name: licence_of(libraries[name]) for name in vendored}
    texts |= {package.removesuffix("-dev"): debian_licence(package) for package in HEADER_PACKAGES}
    nanobind = importlib.metadata.distribution("nanobind")
    texts["nanobind"] = nanobind.read_text("licenses/LICENSE") or sys.exit("cannot find the licence of nanobind")
    texts["robin_map"] = first_comment(
        Path(str(nanobind.locate_file("nanobind/ext/robin_map/include/tsl/robin_map.h")))
    )
    if cudart := libraries.get("libcudart"):
        for header in cudart.resolve().parents[1].glob("include/nvtx3/nvToolsExt.h"):
            texts["nvtx"] = first_comment(header) + Path("/usr/share/common-licenses/Apache-2.0").read_text("utf-8")
    (information,) = tree.glob("*.dist-info")
    (information / "licenses").mkdir(exist_ok=True)
    for name, text in texts.items():
        (information / "licenses" / f"{name}.txt").write_text(text, encoding="utf-8")


def only_entry(folder: Path) -> Path:
    (entry,) = folder.iterdir()
    return entry


def repair(wheel: Path, scratch: Path) -> Path:
    def step(name: str, *command: str | Path) -> Path:
        """Runs a module of Python whose last argument is a new folder, and returns what it has written there."""
        (scratch / name).mkdir()
        run(sys.executable, "-m", *command, scratch / name)
        return only_entry(scratch / name)

    tree = step("built", "wheel", "unpack", wheel, "--dest")
    (scratch / "relinked").mkdir()
    libraries = prepare(tree, scratch / "relinked")
    wheel = step("prepared", "wheel", "pack", tree, "--dest-dir")
    wheel = step("audited", "auditwheel", "repair", wheel, "--zip-compression-level=0", "--wheel-dir")
    tree = step("vendored", "wheel", "unpack", wheel, "--dest")
    add_licences(tree, libraries)
    return step("licensed", "wheel", "pack", tree, "--dest-dir")


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # For patchelf.
    os.environ.pop("LD_LIBRARY_PATH", None)  # The wheel must get the libraries that it was linked with.
    wheel, folder = map(Path, sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        repaired = repair(wheel, Path(scratch))
        print(shutil.move(repaired, folder / repaired.name))


if __name__ == "__main__":
    main()
