"""The shape of the source: which folder may use which, that nothing goes in a circle, and the size of the core."""

import graphlib
import os
import re
import subprocess
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "src"
BUILD = Path(os.environ.get("TRAINER_BUILD", ROOT / "build"))
# A folder uses only those after it.
FOLDERS = ["cli", "api", "new", "export", "train", "run", "eval", "report", "dist", "runtime", "formats", "model"]
FOLDERS += ["loader", "dataset", "image", "backends", "job", "base"]
FILES = sorted(path for path in SOURCE.rglob("*") if path.suffix in (".c", ".h", ".cu", ".cuh"))


def folder_of(path):
    return path.relative_to(SOURCE).parts[0]


def code_of(path):
    return re.sub(r'//.*|"(?:\\.|[^"\\\n])*"', "", path.read_text())


def includes(path):
    names = re.findall(r'^#\s*include "([^"]+)"', path.read_text(), re.MULTILINE)
    return [SOURCE / name for name in names if name != "trainer.h"]


def symbols(path):
    """What a built source defines and what it uses. Of a plug-in's source, only a CUDA one has an object."""
    stem = BUILD / path.relative_to(ROOT).with_suffix("")
    candidates = [Path(f"{stem}.o"), Path(f"{stem}.portable.o")]
    if "cuda" in path.parts:
        candidates = [BUILD / "emulated/objects" / f"{path.name}.o"]
    built = [candidate for candidate in candidates if candidate.exists()]
    listing = subprocess.run(["nm", "-gP", *built], capture_output=True, text=True, check=True).stdout if built else ""
    rows = [line.split()[:2] for line in listing.splitlines()]
    return {name for name, kind in rows if kind in "TDRB"}, {name for name, kind in rows if kind == "U"}


class Layers(unittest.TestCase):
    def assert_no_circle(self, graph):
        try:
            graphlib.TopologicalSorter({node: others - {node} for node, others in graph.items()}).prepare()
        except graphlib.CycleError as error:
            self.fail(" <- ".join(str(node.relative_to(SOURCE)) for node in error.args[1]))

    def test_a_folder_uses_only_those_below_it(self):
        self.assertEqual(set(FOLDERS), {path.name for path in SOURCE.iterdir()})
        for path in FILES:
            allowed = FOLDERS[FOLDERS.index(folder_of(path)) :]
            for header in includes(path):
                self.assertTrue(header.exists(), f"{path} must name {header.name} from src/")
                self.assertIn(folder_of(header), allowed, path)

    def test_the_program_is_a_client_of_the_public_header(self):
        for path in FILES:
            if folder_of(path) == "cli":
                self.assertLessEqual({folder_of(header) for header in includes(path)}, {"cli", "job", "base"}, path)

    def test_a_back_end_sees_no_cfg_and_no_other_back_end(self):
        for path in FILES:
            for header in includes(path) if folder_of(path) == "backends" else []:
                self.assertNotEqual(header.name, "config.h", path)
                self.assertLess(len({"cpu", "cuda"} & {*path.parts, *header.parts} - {*SOURCE.parts}), 2, path)

    def test_only_the_api_sees_inside_a_trainer(self):
        for path in FILES:
            if folder_of(path) != "api":
                self.assertNotRegex(code_of(path), r"\bstruct Trainer\b|\btrainer->", path)
                self.assertNotRegex(code_of(path), r"(?m)^\w.*\btrainer_\w+\(.*\{$", path)
            if folder_of(path) not in ("api", "cli"):
                self.assertNotRegex(code_of(path), r"\bTrainer\b|\btrainer_\w+\(", path)

    def test_no_modules_include_each_other_in_a_circle(self):
        modules = {}
        for path in FILES:
            modules.setdefault(path.with_suffix(""), set()).update(header.with_suffix("") for header in includes(path))
        self.assert_no_circle(modules)

    def test_no_files_call_each_other_in_a_circle(self):
        """A header that several files share could hide a circle from the test above."""
        found = {path: symbols(path) for path in FILES if path.suffix in (".c", ".cu")}
        self.assertIn("stepper_queue", found[SOURCE / "train/step.c"][0])
        for in_plugin in (False, True):
            group = {path: names for path, names in found.items() if ("cuda" in path.parts) == in_plugin}
            home = {name: path for path, (defined, _) in group.items() for name in defined}
            self.assert_no_circle({path: {home[n] for n in used if n in home} for path, (_, used) in group.items()})

    def test_only_the_program_prints_or_exits(self):
        speaking = {"stdout", "stderr", "printf", "__printf_chk", "puts", "putchar", "exit", "_exit"}
        self.assertTrue(symbols(SOURCE / "cli/main.c")[1] & speaking)
        for path in FILES:
            if path.suffix == ".c" and folder_of(path) != "cli":
                self.assertEqual(symbols(path)[1] & speaking, set(), path)


class Promises(unittest.TestCase):
    def test_every_public_function_has_a_direct_test(self):
        public = set(re.findall(r"\b(trainer_\w+)\(", code_of(ROOT / "include/trainer.h")))
        self.assertIn("trainer_train", public)
        called = set(re.findall(r"\b(trainer_\w+)\(", code_of(ROOT / "tests/unit/test_api.c")))
        self.assertEqual(public - called, set())

    def test_the_reading_order_is_at_most_4000_lines(self):
        section = (ROOT / "docs/architecture.md").read_text().split("## Reading order")[1].split("\n## ")[0]
        paths = {ROOT / link for link in re.findall(r"\]\(\.\./([^)#]+)\)", section)}
        self.assertIn(SOURCE / "train/step.c", paths)
        self.assertLessEqual(sum(len(path.read_text().splitlines()) for path in paths), 4000)
