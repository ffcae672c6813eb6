"""The test runner and the check for packages, on which every other result rests."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Tools(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def totals(self, name, text, *flags, forbid_skips=""):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)
        result = subprocess.run(
            [sys.executable, ROOT / "tests/run.py", self.folder / name, *flags],
            env={**os.environ, "TRAINER_FORBID_SKIPS": forbid_skips, "PYTHONDONTWRITEBYTECODE": "1"},
            capture_output=True,
            text=True,
            check=False,
        )
        return result.returncode, result.stdout.splitlines()[-1]

    def test_the_runner_counts_a_program_that_ends_badly_as_a_failure(self):
        start = "#!/bin/sh\necho 1..2; echo 'ok 1 - a'\n"
        for ending, expected in {
            "echo 'ok 2 - b'": (0, "2 passed, 0 failed"),
            "echo 'not ok 2 # SKIP b'": (0, "1 passed, 0 failed, 1 skipped"),
            "echo 'not ok 2 - b'; exit 1": (1, "1 passed, 1 failed"),
            "kill -KILL $$": (1, "1 passed, 1 failed"),
            "exit 0": (1, "1 passed, 1 failed"),
            "echo 'ok 2 - b'; exit 23": (1, "2 passed, 1 failed"),
        }.items():
            with self.subTest(ending):
                self.assertEqual(self.totals("test_program", start + ending), expected)

    def test_the_runner_fails_a_script_that_is_broken_or_empty(self):
        failing = "import unittest\nclass T(unittest.TestCase):\n def test(self):\n  with self.subTest(): self.fail()"
        for index, text in enumerate(["import no_such_module", "", failing]):
            self.assertEqual(self.totals(f"test_{index}.py", text), (1, "0 passed, 1 failed"))

    def test_in_ci_a_skip_fails_unless_it_needs_hardware_or_a_missing_shared_file(self):
        test = "class T(unittest.TestCase):\n {}\n def test(self): pass"
        setup = test.format("@classmethod\n def setUpClass(cls): raise unittest.SkipTest({!r})")
        skipped, failed = (0, "0 passed, 0 failed, 1 skipped"), (1, "0 passed, 1 failed")
        cases = {
            "needs hardware: a GPU": skipped,
            "needs ../shared/absent.cfg": skipped,
            "needs ../shared/absent.cfg and Debian's darknet": failed,
            "needs chromium": failed,
        }
        if (ROOT.parent / "shared").is_dir():
            cases["needs ../shared/."] = failed
        for reason, expected in cases.items():
            for index, form in enumerate(["raise unittest.SkipTest({!r})", test.format("@unittest.skip({!r})"), setup]):
                with self.subTest(reason=reason, form=form):
                    script = "import unittest\n" + form.format(reason)
                    self.assertEqual(self.totals(f"test_{index}.py", script, forbid_skips="1"), expected)
        self.assertEqual(self.totals("test_free.py", "import unittest\n" + setup.format("needs chromium")), skipped)
        cmocka = "#!/bin/sh\necho 1..1; echo 'not ok 1 # SKIP a'"
        self.assertEqual(self.totals("test_program", cmocka, forbid_skips="1"), failed)

    def test_the_runner_leaves_out_only_what_it_is_told_to(self):
        script = "import unittest\nclass T(unittest.TestCase):\n def test_a(self): pass\n def test_b(self): self.fail()"
        for without, expected in {
            "other test_x.T.test_b": (0, "1 passed, 0 failed"),
            "other": (1, "1 passed, 1 failed"),
            "test_x": (1, "0 passed, 1 failed"),  # With no file left, nothing has been shown.
        }.items():
            self.assertEqual(self.totals("test_x.py", script, "--without", without), expected)

    def check_packages_with(self, header, text):
        (self.folder / header).parent.mkdir(exist_ok=True)
        (self.folder / header).write_text(text)
        result = subprocess.run(
            ["bash", "tools/packages.sh", "check", "build"],
            cwd=ROOT,
            env={**os.environ, "BUILD": str(self.folder), "PROBE_FLAGS": f"-I{self.folder}"},
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode, 1)
        return result.stderr

    def test_a_missing_library_is_named_with_the_way_to_get_it(self):
        self.assertRegex(
            self.check_packages_with("cjson/cJSON.h", "#error hidden\n"), r"(?s)Missing: .*cJSON\..*make setup"
        )

    def test_the_header_of_another_blas_does_not_pass_for_openblas(self):
        self.assertIn("Missing: OpenBLAS", self.check_packages_with("cblas.h", "void cblas_sgemm();\n"))
