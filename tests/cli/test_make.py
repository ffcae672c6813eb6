"""What the makefiles do for people: `make help`, and the choice of how many cores to build on."""

import os
import re
import subprocess
import unittest

from support import ROOT, ProgramTest, clean_environment

# Only other rules use these.
INTERNAL = {"FORCE", "optional-cuda", "run-tests", "test-programs", "wheel-files"}


def make(*arguments, **variables):
    """Runs it as if from a shell, although these tests themselves run under make."""
    inherited = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")
    environment = {name: value for name, value in clean_environment(**variables).items() if name not in inherited}
    command = ["make", "--no-print-directory", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


class Help(unittest.TestCase):
    def test_every_target_for_people_is_listed_once_and_no_other(self):
        (phony,) = re.findall(r"^\.PHONY: (.*)$", make("--print-data-base", "help"), re.MULTILINE)
        listed = re.findall(r"^  (\S+) +[A-Z]", make("help"), re.MULTILINE)
        self.assertCountEqual(listed, set(phony.split()) - INTERNAL)


class Cores(ProgramTest):
    def jobs(self, *flags, **variables):
        """The -j that a make started by PARALLEL_MAKE runs with."""
        rules = "include Makefile\nouter:\n\t+@$(PARALLEL_MAKE) -f $(firstword $(MAKEFILE_LIST)) inner\n"
        probe = self.write("probe.mk", rules + "inner:\n\t@echo $(filter -j%,$(MFLAGS))\n")
        return make("-f", probe, f"BUILD={self.folder}/build", *flags, "outer", **variables).strip() or "-j1"

    def test_the_build_uses_the_programs_budget_unless_the_user_chose(self):
        self.assertEqual(self.jobs(), f"-j{self.trainer_json('info')['threads']}")
        self.assertEqual(self.jobs(SLURM_JOB_ID="1", SLURM_CPUS_ON_NODE="1"), "-j1")
        for chosen in ("-j1", f"-j{os.cpu_count() + 1}"):
            self.assertEqual(self.jobs(chosen), chosen)


class SetUp(ProgramTest):
    def test_a_source_file_with_another_checksum_is_refused_and_removed(self):
        self.write("mirror/DaveGamble/cJSON/v1.7.19/cJSON.h", "#error not the authors' file\n")
        script = f'. "{ROOT}/tools/unpack.sh"; unpack_source cjson cc'
        environment = clean_environment(SOURCE_MIRROR=(self.folder / "mirror").as_uri())
        result = subprocess.run(
            ["bash", "-c", script], cwd=self.folder, env=environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(result.returncode, 1)
        self.assertIn("You can copy it to .deps/source/cjson/cJSON.h", result.stderr)
        self.assertEqual([path for path in (self.folder / ".deps").rglob("*") if not path.is_dir()], [])
