"""trainer submit: the script that it writes, that script at work, and its dealings with imitations of schedulers."""

import fcntl
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

from jobs import ENDLESS, PATIENCE_SECONDS, running, wait_for_a_step
from support import TINY_CFG, TRAINER, ProgramTest, clean_environment, write_colour_folders

PBS_JOB = {"PBS_JOBID": "7.server", "NCPUS": "2", "OMP_NUM_THREADS": "2", "PBS_ENVIRONMENT": "PBS_BATCH"}
VERSIONS = {
    "pbs": "echo 'pbs_version = 23.06.06'; exit 0",
    "torque": "echo 'Version: 6.1.3' >&2; exit 0",
    "wrapper": "echo 'Unknown option: version' >&2; exit 2",
    "slurm": "echo 'slurm 23.02.1'; exit 0",
}


class SubmitTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.job = self.tiny_job()[1:]
        (self.folder / "bin").mkdir()

    def imitate(self, name, kind, answer='echo "$n.server"'):
        """A command that notes its arguments, and answers with $n, which counts from 101."""
        self.write(
            f"bin/{name}",
            f'#!/bin/sh\nPATH=/usr/bin:/bin\nif [ "$1" = --version ]; then {VERSIONS[kind]}; fi\n'
            f'calls=$(dirname "$0")/calls\necho "{name} $*" >>"$calls"\nn=$((100 + $(wc -l <"$calls")))\n{answer}\n',
        ).chmod(0o755)

    def calls(self):
        calls = self.folder / "bin/calls"
        return calls.read_text().replace(f"{self.folder}/", "").splitlines() if calls.exists() else []

    def submit(self, *flags, status=0):
        """Only imitations are on PATH, so that no test can reach a real scheduler."""
        return self.trainer("submit", *self.job, *flags, status=status, environment={"PATH": str(self.folder / "bin")})

    def script(self, *flags):
        return self.submit("--dry-run", *flags).stdout

    def directives(self, *flags):
        return re.findall(r"^#(?:PBS|SBATCH) (.*)$", self.script(*flags), re.MULTILINE)


class Requests(SubmitTest):
    def test_the_request_is_exactly_what_was_asked(self):
        flags = ["--threads", 8, "--gpus", 1, "--mem", "15gb", "--resource", "gpu_cap=cuda61"]
        self.assertEqual(
            self.directives(*flags), ["-N net", "-l select=1:ncpus=8:ngpus=1:mem=15gb:gpu_cap=cuda61", "-j oe"]
        )
        self.assertIn(
            " train net.cfg --data colours --out out --device cuda --threads 8 --mem 15gb &", self.script(*flags)
        )
        self.assertFalse((self.folder / "out").exists())

    def test_each_scheduler_gets_its_own_words_for_several_nodes(self):
        flags = ["--threads", 3, "--gpus", 2, "--nodes", 4, "--mem", "1.5G", "--walltime", "1-06:00:00"]
        flags += ["--queue", "long", "--account", "lab"]
        mpirun = "mpirun -n 8 --map-by ppr:2:node --bind-to none "
        rest = "-l walltime=30:00:00|-q long|-A lab|-j oe"
        for scheduler, launcher, directives in [
            ("pbs", mpirun, f"-N net|-l select=4:ncpus=6:mpiprocs=2:ngpus=2:mem=1536mb|-l place=scatter|{rest}"),
            ("torque", mpirun, f"-N net|-l nodes=4:ppn=6:gpus=2|-l mem=6gb|{rest}"),
            (
                "slurm",
                "srun --ntasks=8 --cpus-per-task=3 --kill-on-bad-exit=1 ",
                "--job-name=net|--nodes=4|--ntasks-per-node=2|--cpus-per-task=3|--gres=gpu:2|--mem=1536M|"
                "--time=30:00:00|--partition=long|--account=lab",
            ),
        ]:
            with self.subTest(scheduler):
                self.assertEqual(self.directives(*flags, "--scheduler", scheduler), directives.split("|"))
                script = self.script(*flags, "--scheduler", scheduler)
                self.assert_says(script, f"\n{launcher}", "--threads 3 --mem 1536mb --walltime 30:00:00", "kill -USR1")

    def test_resources_go_where_the_scheduler_takes_them(self):
        self.assertIn("-l place=excl", self.directives("--resource", "place=excl"))
        slurm = self.directives("--scheduler", "slurm", "--gpus", 1, "--resource", "gres=gpu:a100:1")
        self.assertEqual([line for line in slurm if "gres" in line], ["--gres=gpu:a100:1"])

    def test_any_line_can_be_a_directive(self):
        self.assertIn("-l filesystems=home:eagle", self.directives("--resource", "filesystems=home:eagle"))
        lines = ["-l storage=a+b", '--comment="my job"']
        for scheduler in ("pbs", "slurm"):
            flags = ["--scheduler", scheduler, "--directive", lines[0], "--directive", lines[1]]
            self.assertEqual(self.directives(*flags)[-2:], lines)
        self.assertIn("--directive '-l a=b:c'", self.submit("--dry-run", "--resource", "a=b:c", status=2).stderr)
        self.assertIn("leave that word out", self.submit("--dry-run", "--directive", "#PBS -l a=b").stderr)
        self.assertIn("a second select", self.submit("--dry-run", "--directive", "-l select=1:ncpus=8").stderr)
        self.assertIn("one line", self.submit("--dry-run", "--directive", "-l a\nrm b", status=2).stderr)

    def test_a_job_uses_a_gpu_only_if_it_asked_for_one(self):
        self.assertIn("--device cpu", self.script())
        for asking in (["--gpus=1"], ["--scheduler=slurm", "--resource=gres=gpu:a100:1"], ["--directive=-l ngpus=1"]):
            self.assertIn("--device cuda", self.script(*asking))
        self.assertIn("--device cpu,cuda", self.script("--gpus=1", "--bench"))
        self.assertIn("--device auto", self.script("--gpus=1", "--device=auto"))
        self.assertNotIn("--device", self.script("--resource=gpu_cap=cuda61"))
        self.assert_says(self.script("--device", "cuda", "--precision", "mixed"), "ngpus=1", "mixed --device cuda")

    def test_the_memory_comes_from_the_plan(self):
        def mebibytes():
            number, unit = re.search(r":mem=(\d+)([mg])b", self.script("--threads", 1)).groups()
            return int(number) * (1024 if unit == "g" else 1)

        self.assertLessEqual(mebibytes(), 512)
        self.write("net.cfg", TINY_CFG.replace("width=16\nheight=16", "width=1024\nheight=1024").replace("=8", "=32"))
        first_output = 32 * 32 * 1024 * 1024 * 4 // 2**20
        self.assertIn(mebibytes(), range(first_output, 10 * first_output))
        self.assert_says(self.submit("--dry-run", "--mem", "1gb", status=1).stderr, "training needs", "--mem 1gb")

    def test_bench_needs_no_data_and_asks_for_its_largest_count(self):
        self.job = ["net.cfg", "--out", "out"]
        self.assert_says(self.script("--bench", "--threads", "1,6,2"), "ncpus=6", " bench net.cfg", "--threads 1,6,2")

    def test_wrong_usage_is_named(self):
        for flags, phrase in [
            (["--threads", "0"], "--threads"),
            (["--threads", "1,2"], "--threads"),
            (["--chain", "100000"], "--chain"),
            (["--mem", "15"], "unit"),
            (["--walltime", "24:00"], "HH:MM:SS"),
            (["--scheduler", "lsf"], "pbs, torque or slurm"),
            (["--device", "tpu"], "--device"),
            (["--device", "cpu", "--gpus", "1"], "idle"),
            (["--resource", "ncpus=20"], "use --threads"),
            (["--resource", "a=1:ncpus=20"], "of its own"),
            (["--resource", "gpu"], "KEY=VALUE"),
            (["--queue", "long\ndate"], "--queue"),
            (["--account", "my lab"], "--account"),
            (["--bench", "--chain", "2"], "one job"),
            (["--bench", "--patience", "2"], "bench has no flag --patience"),
        ]:
            with self.subTest(flags):
                self.assertIn(phrase, self.submit("--dry-run", *flags, status=2).stderr)


class Queueing(SubmitTest):
    def test_a_chain_for_pbs(self):
        self.imitate("qsub", "pbs", 'echo "2 days until maintenance"; echo "$n.server"')
        said = self.submit("--chain", 3).stdout
        after = "qsub -W depend=afterany:{}.server out/net.job.sh"
        self.assertEqual(self.calls(), ["qsub out/net.job.sh", after.format(101), after.format(102)])
        self.assert_says(said, "qstat 101.server 102.server 103.server", "qdel 103.server 102.server 101.server")
        self.assertEqual((self.folder / "out/net.job.sh").read_text(), self.script("--chain", 3))

    def test_slurm_is_preferred_to_its_own_qsub(self):
        self.imitate("qsub", "wrapper")
        self.imitate("sbatch", "slurm", 'echo "$n;cluster"')
        result = json.loads(self.submit("--chain", 2, "--json").stdout)
        self.assertEqual((result["scheduler"], result["jobs"]), ("slurm", ["101", "102"]))
        self.assertEqual(self.calls()[1], "sbatch --parsable --dependency=afterany:101 out/net.job.sh")

    def test_torque_is_detected(self):
        self.imitate("qsub", "torque")
        self.assertIn("nodes=1:ppn=4", json.loads(self.script("--json"))["text"])

    def test_without_a_scheduler_dry_run_is_offered(self):
        self.assert_says(self.submit(status=1).stderr, "no qsub or sbatch", "--dry-run")

    def test_a_refusal_is_shown_as_it_came_with_what_was_queued(self):
        refusal = "qsub: would exceed queue generic's per-user limit"
        self.imitate("qsub", "pbs", f'[ $n = 101 ] || {{ echo "{refusal}" >&2; exit 38; }}; echo "$n.server"')
        result = self.submit("--chain", 3, status=1)
        self.assert_says(result.stderr, f"{refusal}\n", "first 1 of the 3", "--directive")
        self.assertIn("qdel 101.server\n", result.stdout)

    def test_a_second_chain_is_refused_while_the_first_is_alive(self):
        self.imitate("qsub", "pbs")
        self.submit("--chain", 2)
        for states, status in (("CQ", 1), ("FF", 0)):
            rows = "".join(f"echo '{101 + i}.serv* net me 0 {state} batch'\n" for i, state in enumerate(states))
            self.write("bin/qstat", f"#!/bin/sh\n{rows}exit 153\n").chmod(0o755)
            self.assertEqual("qdel 102.server\n" in self.submit(status=status).stderr, status == 1)
        self.assertEqual(len(self.calls()), 3)
        self.write("bin/qstat", "#!/bin/sh\necho 'qstat: cannot connect to server' >&2\nexit 1\n")
        self.assert_says(self.submit().stderr, "from 103.server on", "cannot connect to server")

    def test_a_request_that_this_build_cannot_use_gives_a_warning(self):
        alone = shutil.copy(TRAINER, self.folder / "bin")
        for flags, expected in (([], []), (["--gpus=1"], ["cuda"]), (["--nodes=2", "--gpus=2"], ["cuda", "mpi"])):
            command = [alone, "submit", *self.job, "--dry-run", "--scheduler=pbs", *flags]
            result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=True)
            self.assertEqual(re.findall(r"warning: .* no trainer-(\w+)\.so", result.stderr), expected)

    def test_nothing_is_queued_for_a_wrong_cfg_or_missing_data(self):
        self.imitate("qsub", "pbs")
        self.assertIn("nowhere", self.submit("--data", "nowhere", status=1).stderr)
        self.write("net.cfg", TINY_CFG.replace("filters=8", "filters=many"))
        self.assertIn("net.cfg:11", self.submit(status=1).stderr)
        self.assertEqual(self.calls(), [])


class Jobs(SubmitTest):
    def queue(self, *flags, out="out"):
        self.imitate("qsub", "pbs")
        result = json.loads(self.submit("--threads", 2, "--json", "--out", out, *flags).stdout)
        self.saved, self.log = Path(result["script"]), Path(result["log"])

    def job_environment(self):
        """Without the real scheduler's commands, of which the job would ask its walltime."""
        self.write("bin/qstat", "#!/bin/sh\nexit 1\n").chmod(0o755)
        return {**PBS_JOB, "PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}"}

    def run_job(self, status=0):
        """Runs the script in a home folder, as PBS does, and returns what it added to the log."""
        before = self.log.read_text() if self.log.exists() else ""
        home = self.folder / "home"
        home.mkdir(exist_ok=True)
        result = subprocess.run(
            ["bash", self.saved], cwd=home, env=clean_environment(**self.job_environment()), timeout=300, check=False
        )
        self.assertEqual(result.returncode, status, self.log.read_text())
        self.assertEqual(list(home.iterdir()), [])
        return self.log.read_text()[len(before) :]

    def test_paths_stay_text(self):
        odd = "a b'c\"d$(touch oops)`touch oops`;*\\é\n#PBS -q x"
        top = self.folder
        self.folder = top / odd
        self.write(f"-{odd}.cfg", TINY_CFG)
        write_colour_folders(self.folder / f"data {odd}")
        self.job = [f"./-{odd}.cfg", "--data", f"data {odd}"]
        self.queue("--setup", "export A='from setup'", "--setup", 'echo "$A"', out=f"out {odd}")
        self.assertRegex(self.calls()[0], r"^qsub [\w.-]+$")
        self.assertNotIn("\n#PBS -q", self.saved.read_text())
        self.assertIn("from setup", self.run_job())
        self.assertTrue((self.folder / f"out {odd}" / f"-{odd}_final.weights").exists())
        self.assertEqual(list(top.rglob("oops")), [])

    def test_only_the_first_job_starts_afresh_and_later_ones_find_the_run_finished(self):
        self.trainer("train", *self.job)
        for _ in range(2):
            self.queue("--fresh", "--chain", 2)
            self.assertIn("trained   30 steps", self.run_job())
            self.assertIn("nothing was trained", self.run_job())

    def test_a_failure_ends_the_chain_until_the_next_submit(self):
        self.queue("--set", "learning_rate=1e30", "--chain", 2)
        self.assertIn("diverged", self.run_job(status=1))
        self.assertRegex(self.run_job(status=1), r"\AAn earlier job failed.*\n\Z")
        self.queue("--fresh")
        self.assertIn("trained   30 steps", self.run_job())

    def test_an_image_that_is_missing_for_one_job_does_not_end_the_chain(self):
        self.trainer("train", *self.job)
        self.queue("--set", "max_batches=40", "--chain", 2)
        image = self.folder / "colours/train/red/0.png"
        image.rename(self.folder / "away.png")
        self.assert_says(self.run_job(status=1), "now 35 training images", "Put the data back")
        (self.folder / "away.png").rename(image)
        self.assertIn("resuming at step 30", self.run_job())

    def test_a_fault_that_may_pass_does_not_end_the_chain(self):
        self.trainer("train", *self.job)
        self.queue("--fresh", "--chain", 3)
        (self.folder / "colours").rename(self.folder / "away")
        self.run_job(status=1)
        (self.folder / "away").rename(self.folder / "colours")
        with (self.folder / "out/net.lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.assertIn("another run of net is running", self.run_job(status=1))
            self.assertIn("being trained now", self.submit(status=1).stderr)
        self.assertIn("trained   30 steps", self.run_job(), "--fresh holds until a job has saved")

    def test_mpirun_gets_the_nodes_and_the_environment(self):
        self.write("bin/mpirun", '#!/bin/sh\necho "$*"\n').chmod(0o755)
        self.queue("--nodes", 2, "--setup", "export PBS_NODEFILE=/nodes MINE=1 CUDA_VISIBLE_DEVICES=0")
        said = self.run_job()
        self.assert_says(said, "--hostfile /nodes", "-x MINE", "-x PBS_JOBID", f"--prefix {self.folder} ")
        self.assertNotIn("CUDA_VISIBLE_DEVICES", said)

    def test_term_to_the_script_alone_saves_and_the_chain_goes_on(self):
        self.queue(*ENDLESS, "--walltime", "00:05:00")
        for _ in range(2):
            self.log.unlink(missing_ok=True)
            with running(["bash", str(self.saved)], self.folder / "output", self.job_environment()) as process:
                wait_for_a_step(process, self.log)
                process.terminate()
                self.assertEqual(process.wait(PATIENCE_SECONDS), 75)
        self.assertIn("resuming", self.log.read_text())

    def test_a_bench_job_runs(self):
        self.queue("--bench")
        self.assertIn("images/s", self.run_job())
