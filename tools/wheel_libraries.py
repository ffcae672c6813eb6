"""Copies into a wheel's folder every library that its files need, except the C library's own and NVIDIA's.

auditwheel alone cannot do this. It does not see the libraries that trainer opens at run time, and it leaves out some
that a minimal system lacks, such as zlib. Each copy gets a name of its own, so no other package ever shares it.
"""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

PREFIX = "trainer-"  # as LIBRARY_PREFIX in wheel.mk
OF_THE_SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|mvec|util))\.so|libcu")
# For each library that is opened at run time, the names that the linker may know it by. Only OpenBLAS is required.
OPENED = (("openblasp", "openblaso", "openblas"), ("yaml",), ("expat",), ("webp",), ("tiff",))
NVIDIA = [f"$ORIGIN/../../../nvidia/{name}/lib" for name in ("cudnn", "cublas", "cuda_runtime", "cuda_nvrtc")]


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def needs_of(file: Path) -> dict[str, Path]:
    """Where the loader finds each library that the file needs, at any depth."""
    return {name: Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", output("ldd", file))}


def opened_libraries(link: list[str], probe: Path) -> dict[str, Path]:
    """It links a program to each, so that it finds just the library that the build's headers belong to."""
    found: dict[str, Path] = {}
    for names in OPENED:
        for name in names:
            command = [*link, "-x", "c", "-", "-Wl,--no-as-needed", f"-l{name}", "-o", str(probe)]
            if (
                subprocess.run(
                    command, input=b"int main(void) { return 0; }", capture_output=True, check=False
                ).returncode
                == 0
            ):
                found |= needs_of(probe)
                break
    probe.unlink()
    return found


def without_lerc(sources: dict[str, Path], link: list[str], libraries: Path) -> None:
    """LERC is a rare compression in TIFF, and needs a C++ library that no old system has. In its place goes a library
    whose functions all report a failure, so such a file gets libtiff's error."""
    for name in [name for name in sources if name.startswith("libLerc")]:
        functions = set(re.findall(r"\blerc_\w+", output("nm", "-D", sources[name])))
        code = "".join(f"int {function}(void) {{ return 1; }}" for function in sorted(functions))
        file = libraries / (PREFIX + name)
        subprocess.run([link[0], "-shared", "-fPIC", "-x", "c", "-", "-o", file], input=code.encode(), check=True)
        sources[name] = file
    sources.pop("libstdc++.so.6", None)


def licences_of(library: Path) -> list[Path]:
    """From the conda package or the Debian package that it came in."""
    for record in library.parent.parent.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        if f"lib/{library.name}" in package["files"]:
            own = [library.parent.parent / name for name in package["files"] if name.startswith("share/licenses/")]
            return own + [
                file for file in Path(package["extracted_package_dir"], "info/licenses").rglob("*") if file.is_file()
            ]
    owner = output("dpkg-query", "--search", f"*/{library.name}").partition(":")[0]
    return [Path("/usr/share/doc", owner, "copyright")]


def copy_licences(sources: dict[str, Path], folder: Path) -> None:
    for name in ("GPL-3", "LGPL-2.1"):  # The licences of GCC's libraries only refer to these.
        (folder / f"{name}.txt").write_bytes(Path("/usr/share/common-licenses", name).read_bytes())
    for name, source in sources.items():
        texts = [file.read_bytes() for file in licences_of(source.resolve())]
        if not texts:
            sys.exit(f"The licence of {source} was not found, so it cannot go into the wheel.")
        (folder / f"{name.partition('.so')[0]}.txt").write_bytes(b"\n\n".join(texts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with bin/trainer, lib/libtrainer.so and any plug-ins")
    parser.add_argument("--to-hand-on", action="store_true", help="suit old systems, and copy each library's licence")
    parser.add_argument("--link", nargs=argparse.REMAINDER, required=True, help="the compiler, with its linker flags")
    options = parser.parse_args()
    libraries = options.folder / "lib/trainer"
    searched = {
        options.folder / "bin/trainer": "$ORIGIN/../lib/trainer",
        options.folder / "lib/libtrainer.so": "$ORIGIN/trainer",
    }
    searched |= dict.fromkeys(libraries.glob("*.so"), ":".join(NVIDIA))
    found = opened_libraries(options.link, options.folder / "probe") | needs_of(options.folder / "bin/trainer")
    sources = {name: path for name, path in found.items() if not OF_THE_SYSTEM.match(name)}
    if options.to_hand_on:
        without_lerc(sources, options.link, libraries)
    for name, source in sources.items():
        copy = libraries / (PREFIX + name)
        output("strip", "--strip-unneeded", "-o", copy, source)
        output("patchelf", "--set-soname", copy.name, copy)
        searched[copy] = "$ORIGIN"
    for file, folders in searched.items():
        renamed = [] if "nvidia" in folders else output("patchelf", "--print-needed", file).split()
        for name in sources.keys() & renamed:
            output("patchelf", "--replace-needed", name, PREFIX + name, file)
        output("patchelf", "--force-rpath", "--set-rpath", folders, file)
    if options.to_hand_on:
        copy_licences(
            {name: path for name, path in sources.items() if path.parent != libraries}, options.folder / "licences"
        )


if __name__ == "__main__":
    main()
