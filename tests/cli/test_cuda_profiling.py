"""The split, the trace and bench on the emulated GPU."""

import json
import os
import unittest.mock
from pathlib import Path

from support import ProgramTest
from test_profiling import lanes_of


@unittest.skipUnless(Path(os.environ.get("TRAINER_EMULATED", "absent"), "trainer").exists(), "needs `make emulated`")
class OnTheEmulatedGpu(ProgramTest):
    def emulated(self, *arguments):
        program = Path(os.environ["TRAINER_EMULATED"], "trainer")
        with unittest.mock.patch("support.TRAINER", str(program)):
            environment = {"LD_LIBRARY_PATH": str(program.parent), "CUDA_VISIBLE_DEVICES": "0"}
            return json.loads(self.trainer(*arguments, "--json", environment=environment).stdout)

    def test_the_trace_has_the_streams_and_the_split_still_adds_up(self):
        run = self.emulated(*self.tiny_job(), "--device", "cuda", "--set", "max_batches=6", "--trace", "t.json")
        lanes = lanes_of(self.folder / "t.json")
        self.assertEqual([len(lanes[f"GPU {stream} stream"]) for stream in ("upload", "compute")], [6, 6])
        self.assertAlmostEqual(sum(run["split"].values()) / run["seconds"], 1, delta=0.05)

    def test_bench_finds_the_card(self):
        self.tiny_job()
        cpu, gpu = self.emulated("bench", "net.cfg", "--threads", 1, "--steps", 2)
        self.assertEqual((cpu["device"], gpu["device"]), ("cpu", "cuda:0"))
        self.assertAlmostEqual(gpu["gpu_utilisation"], 0.97, 5)
