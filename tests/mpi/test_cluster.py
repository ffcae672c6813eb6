"""Two ranks in the real Slurm that with_slurm.sh starts, and on two hosts that are network namespaces."""

import contextlib
import json
import os
import subprocess
import time
from pathlib import Path

from jobs import ENDLESS, write_job
from launcher import RanksTest
from support import TRAINER, clean_environment
from watch import cores, take_sample

SLURM = {"SLURM_CONF": os.environ["SLURM_CONF"], "OMPI_MCA_btl": "self,vader"}
HOSTS = {"192.0.2.1": "first", "192.0.2.2": "second"}


def rank_processes(out):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.path.samefile(process / "exe", TRAINER) and bytes(out) in (process / "cmdline").read_bytes():
                found.append(int(process.name))
    return found


class Cluster(RanksTest):
    def setUp(self):
        super().setUp()
        self.out = self.folder / "out"
        self.job = [*write_job(self.folder), "--out", str(self.out)]

    def said(self):
        return "".join(path.read_text() for path in self.folder.rglob("*") if path.suffix in (".out", ".log"))

    def command(self, *words):
        result = subprocess.run(
            words, cwd=self.folder, env=clean_environment(**SLURM), capture_output=True, text=True, check=False
        )
        self.assertEqual(result.returncode, 0, result.stderr + self.said())
        return result.stdout

    def assert_two_ranks_train_on_a_core_each(self, nodes):
        self.wait_until(lambda: "\nstep " in self.said())
        self.assert_says(self.said(), f"ranks     2 on {nodes}", "budget    1 thread ")
        pids = rank_processes(self.out)
        self.assertEqual(len(pids), 2)
        before = [take_sample(pid, 0) for pid in pids]
        time.sleep(3)
        used = [cores(first, take_sample(pid, 0)) for pid, first in zip(pids, before)]
        print(f"[{self.id().rpartition('.')[2]}: {used[0]:.2f} and {used[1]:.2f} cores]", end=" ", flush=True)
        self.assertTrue(all(0 < each < 1.02 for each in used), used)  # The kernel's count lags by up to a tick.
        return pids

    def assert_stops_and_resumes(self):
        self.wait_until(lambda: not rank_processes(self.out))
        self.assertIn("stopped on request", self.said())
        self.assert_says(self.trainer("train", *self.job, *ENDLESS, "--walltime", 2, status=75).stdout, "resuming at")

    def submit(self, launcher):
        script = f'#!/bin/sh\nexec {launcher} "$@"\n'
        words = [str(self.write("job.sh", script)), TRAINER, "train", *self.job, *ENDLESS]
        job = self.command("sbatch", "--parsable", "--ntasks=2", *words).strip()
        self.addCleanup(self.wait_until, lambda: not self.command("squeue", "--noheader"))
        self.addCleanup(self.command, "scancel", "--me")
        return job

    def test_srun(self):
        job = self.submit("srun --mpi=pmix")
        self.assert_two_ranks_train_on_a_core_each("1 node")
        self.command("scancel", "--signal=TERM", job)
        self.assert_stops_and_resumes()

    def test_srun_with_one_rank_killed(self):
        self.submit("srun --mpi=pmix")
        self.wait_until(lambda: "\nstep " in self.said())
        os.kill(rank_processes(self.out)[1], 9)
        self.wait_until(lambda: not rank_processes(self.out))

    def test_mpirun_in_a_job(self):
        job = self.submit("mpirun --allow-run-as-root --bind-to none --mca oob_tcp_if_include lo -n 2")
        self.assert_two_ranks_train_on_a_core_each("1 node")
        self.assertIn("divided among 2 ranks", self.said())
        self.command("scancel", "--batch", "--signal=USR1", job)
        self.assert_stops_and_resumes()

    def test_the_script_of_submit(self):
        """This Slurm has one node, so both of the script's tasks are put there."""
        script = self.command(TRAINER, "submit", *self.job, "--nodes", "2", "--threads", "1", "--dry-run")
        self.command("sbatch", "--wait", "--nodes=1", "--ntasks-per-node=2", self.write("job.sh", script))
        self.assert_says(self.said(), "ranks     2 on 1 node", "result    step 60")

    def make_hosts(self):
        """Each gets a name, a CPU and a cable to the other. Returns a remote shell for mpirun."""
        pids, cases = [], ""
        for name in HOSTS.values():
            words = ["unshare", "--net", "--uts", "sh", "-c", f"hostname {name} && echo && exec sleep infinity"]
            host = subprocess.Popen(words, stdout=subprocess.PIPE)
            self.addCleanup(host.communicate)
            self.addCleanup(host.kill)
            self.assertTrue(host.stdout.readline())
            pids.append(host.pid)
        self.command(*f"ip link add cable netns {pids[0]} type veth peer name cable netns {pids[1]}".split())
        for address, pid, cpu in zip(HOSTS, pids, sorted(os.sched_getaffinity(0))):
            for words in (f"address add {address}/24 dev cable", "link set cable up", "link set lo up"):
                self.command("nsenter", "--net", f"--target={pid}", "ip", *words.split())
            cases += f"{address}) pid={pid} cpu={cpu};;\n"
        enter = 'exec nsenter --net --uts --target=$pid taskset -c $cpu sh -c "$*"\n'
        shell = self.write("remote-shell", f"#!/bin/sh\ncase $1 in\n{cases}*) exit 1;;\nesac\nshift\n{enter}")
        shell.chmod(0o755)
        return str(shell)

    def test_two_hosts_over_tcp(self):
        shell = self.make_hosts()
        mpirun = [shell, next(iter(HOSTS)), "exec mpirun --allow-run-as-root --bind-to none --host", ",".join(HOSTS)]
        mpirun += ["--mca plm rsh --mca btl self,tcp --mca plm_rsh_agent", shell, TRAINER, "train", *self.job]
        result = json.loads(self.command(*mpirun, "--json", "--out", "hosts"))
        self.assertEqual(result["steps"], 60)
        self.ranks_json(2, "train", *self.job, "--out", "local")
        self.assert_weights_close("hosts", "local", tolerance=0)
        with (self.folder / "hosts.log").open("w") as log:
            launcher = subprocess.Popen([*mpirun, *ENDLESS], env=clean_environment(), stdout=log, stderr=log)
        self.addCleanup(launcher.wait)
        self.addCleanup(launcher.terminate)
        pids = self.assert_two_ranks_train_on_a_core_each("2 nodes")
        self.assertNotEqual(*(os.readlink(f"/proc/{pid}/ns/net") for pid in pids))
        launcher.terminate()
        self.assert_stops_and_resumes()
