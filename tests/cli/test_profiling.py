"""The time split, the trace, the page's figures and bench. test_pages.py draws the pages."""

import csv
import json
import os
import struct
from collections import defaultdict

from support import TINY_CFG, ProgramTest

PARTS = ["reading", "decoding", "augmenting", "uploading", "computing", "exchanging", "validating", "saving", "other"]


def page_figures(path):
    return json.loads(path.read_text().split('id="figures">')[1].split("</script>")[0])


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def lanes_of(path):
    events = json.loads(path.read_text())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    lanes = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            lanes[names[event["tid"]]].append(event)
    return lanes


class Verdict(ProgramTest):
    def test_a_run_ends_with_its_split_and_its_verdict(self):
        output = self.trainer(*self.tiny_job()).stdout
        self.assertRegex(
            output, r"time      .*computing \d.*\nverdict   .+% of .+\. .+\.\nlearning  .+\nreport    out/net.html"
        )

    def test_the_split_covers_the_wall_time(self):
        run = self.trainer_json(*self.tiny_job(), "--set", "max_batches=400")
        self.assertEqual(list(run["split"]), PARTS)
        self.assertAlmostEqual(sum(run["split"].values()) / run["seconds"], 1, delta=0.05)
        self.assertEqual({part for part in PARTS if run["split"][part] == 0}, {"uploading", "exchanging"})
        self.assertTrue(run["bottleneck"] and run["verdict"])

    def test_one_step_is_judged(self):
        self.assertTrue(self.trainer_json(*self.tiny_job(), "--set", "max_batches=1")["verdict"])


class Trace(ProgramTest):
    def test_each_lane_has_its_spans_in_turn(self):
        self.trainer(*self.tiny_job(), "--threads", 2, "--trace", "t.json")
        lanes = lanes_of(self.folder / "t.json")
        self.assertLessEqual(set(lanes), {"steps", "main thread's activity", "worker 0", "worker 1"})
        self.assertEqual([event["args"]["step"] for event in lanes["steps"]], list(range(1, 31)))
        self.assertLessEqual(
            {"load", "compute", "validate", "save"}, {e["name"] for e in lanes["main thread's activity"]}
        )
        for spans in lanes.values():
            for earlier, later in zip(spans, spans[1:]):
                self.assertLessEqual(earlier["ts"] + earlier["dur"], later["ts"] + 1e-4)
        self.assertEqual({event["args"]["worker"] for event in lanes["worker 0"]}, {0})
        tasks = sorted(lanes["worker 0"] + lanes["worker 1"], key=lambda event: event["ts"])
        phases = [task["args"]["phase"] for task in tasks]
        self.assertEqual(phases, sorted(phases))
        self.assertEqual(len({(task["args"]["phase"], task["name"]) for task in tasks}), len(set(phases)))

    def test_a_long_trace_ends_with_a_whole_step(self):
        self.write("net.cfg", TINY_CFG.replace("=16", "=4").replace("batch=8", "batch=2"))
        result = self.trainer("bench", "net.cfg", "--device=cpu", "--threads=1", "--steps=15000", "--trace=t.json")
        self.assertIn("t.json is full", result.stderr)
        self.assertLess((self.folder / "t.json").stat().st_size, 30e6)
        lanes = lanes_of(self.folder / "t.json")
        self.assertLess(lanes["worker 0"][-1]["ts"], lanes["steps"][-1]["ts"] + lanes["steps"][-1]["dur"])

    def test_a_path_that_cannot_be_written_is_refused_before_training(self):
        result = self.trainer(*self.tiny_job(), "--trace", "absent/t.json", status=1)
        self.assertIn("absent/t.json: cannot write", result.stderr)
        self.assertNotIn("step 1/", result.stdout)


class Page(ProgramTest):
    def test_a_resumed_run_has_all_its_jobs(self):
        job = [*self.tiny_job(), "--validate-every=100"]
        first = self.trainer_json(*job)
        second = self.trainer_json(*job, "--set", "max_batches=50", "--threads", 1)
        figures = page_figures(self.folder / "out/net.html")
        self.assertEqual([(job["first_step"], job["last_step"]) for job in figures["jobs"]], [(0, 30), (30, 50)])
        self.assertEqual(figures["steps"], (self.folder / "out/net.csv").read_text())
        self.assertEqual([row["step"] for row in rows_of(figures["validations"])], ["30", "50"])
        self.assertAlmostEqual(
            figures["split"]["computing"], first["split"]["computing"] + second["split"]["computing"], 5
        )

    def test_the_table_of_classes_outlasts_a_job_without_validation_but_not_a_fresh_start(self):
        job = self.tiny_job()
        self.trainer(*job)
        self.trainer(*job, "--set", "max_batches=40", "--validate-every", 0)
        self.assertEqual(page_figures(self.folder / "out/net.html")["score"]["step"], 30)
        self.trainer(*job, "--fresh", "--validate-every", 0)
        figures = page_figures(self.folder / "out/net.html")
        self.assertEqual((len(figures["jobs"]), figures.get("score")), (1, None))

    def test_the_page_is_never_read_back(self):
        job = self.tiny_job()
        self.trainer(*job)
        page = (self.folder / "out/net.html").read_text()
        self.write("out/net.html", page[: page.index('id="figures">')] + 'id="figures">[1, 2]')
        self.trainer(*job, "--set", "max_batches=40")
        figures = page_figures(self.folder / "out/net.html")
        self.assertEqual((len(rows_of(figures["steps"])), len(figures["jobs"])), (40, 2))

    def test_damaged_figures_cost_at_most_the_list_of_earlier_jobs(self):
        job = self.tiny_job()
        self.trainer(*job)
        for steps, damage, jobs in ((40, '{"jobs": [{', 2), (50, '[{"jobs": 2}]', 1)):
            self.write("out/net.run.json", damage)
            if jobs == 1:
                (self.folder / "out/net.html").unlink()
            self.trainer(*job, "--set", f"max_batches={steps}")
            figures = page_figures(self.folder / "out/net.html")
            self.assertEqual((len(rows_of(figures["steps"])), len(figures["jobs"])), (steps, jobs))

    def test_a_page_that_cannot_be_written_warns_once(self):
        (self.folder / "out/net.trainer.html").mkdir(parents=True)
        self.assertEqual(self.trainer(*self.tiny_job()).stderr.count("net.trainer.html: cannot write"), 1)

    def test_a_failed_run_says_why(self):
        result = self.trainer(*self.tiny_job(), "--set", "learning_rate=1e30", status=1)
        figures = page_figures(self.folder / "out/net.html")
        self.assertEqual(figures["state"], "failed")
        self.assertIn(f"error: {figures['reason']}\n", result.stderr)

    def test_a_name_that_is_not_utf8_leaves_a_valid_page(self):
        job = self.tiny_job()
        for split in ("train", "val"):
            (self.folder / "colours" / split / "red").rename(
                self.folder / "colours" / split / os.fsdecode(b"r\xe9d \xc3\xa9")
            )
        self.trainer(*job)
        self.assertEqual(page_figures(self.folder / "out/net.html")["score"]["classes"][2][0], "r?d é")

    def test_a_long_history_is_thinned_evenly(self):
        resume_long_history(self, 500000, 100)
        page = self.folder / "out/net.html"
        steps = [int(row["step"]) for row in rows_of(page_figures(page)["steps"])]
        self.assertEqual(steps, [*range(100, 500001, 800), 500010])
        self.assertLess(page.stat().st_size, 2e6)


def resume_long_history(test, steps, interval):
    """Train ten steps on from weights that have had `steps`, beside a history made of a real row repeated."""
    job = test.tiny_job()
    test.trainer(*job)
    heading, *_, last = (test.folder / "out/net.csv").read_text().splitlines()
    rest = last.partition(",")[2]
    test.write(
        "out/net.csv", heading + "\n" + "".join(f"{step},{rest}\n" for step in range(interval, steps + 1, interval))
    )
    weights = bytearray((test.folder / "out/net_final.weights").read_bytes())
    struct.pack_into("<Q", weights, 12, 8 * steps)
    (test.folder / "old.weights").write_bytes(weights)
    for checkpoint in (test.folder / "out").glob("net.checkpoint*"):
        checkpoint.unlink()
    test.trainer(*job, "old.weights", "--set", f"max_batches={steps + 10}")


class Bench(ProgramTest):
    def setUp(self):
        super().setUp()
        self.tiny_job()
        self.bench = ["bench", "net.cfg", "--steps", 5]

    def test_without_flags_it_sweeps_up_to_the_budget(self):
        budget = self.trainer_json("info")["threads"]
        rows = self.trainer_json(*self.bench)
        sweep = [count for count in (1, 2, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192) if count < budget]
        self.assertEqual([(row["device"], row["threads"]) for row in rows], [("cpu", n) for n in [*sweep, budget]])
        for row in rows:
            self.assertAlmostEqual(row["images_per_second"] * row["step_ms"] / 1000, 8, 4)
            self.assertAlmostEqual(row["run_seconds"], 30 * row["step_ms"] / 1000, 5)
            self.assertIsNone(row["gpu_utilisation"])

    def test_it_recommends_the_fewest_threads_near_the_best_with_loading(self):
        self.write("net.data", "classes=3\ntrain=colours/train\n")
        rows = self.trainer_json(*self.bench, "--threads", "3,1,2")
        best = max(row["loaded_images_per_second"] for row in rows)
        fewest = min(row["threads"] for row in rows if row["loaded_images_per_second"] >= 0.95 * best)
        self.assertEqual([row["threads"] for row in rows if row["recommended"]], [fewest])
        self.assertFalse(any(row["with_data"] for row in rows))
        self.assertRegex(
            self.trainer(*self.bench, "--threads", "1,2").stdout,
            r"request ncpus=[12]: .*loading included\.\n\nNo GPU was timed.*\n +trainer submit net.cfg --bench",
        )

    def test_broken_data_beside_the_cfg_only_warns(self):
        self.write("net.data", "classes=3\ntrain=absent\n")
        self.assertEqual(self.trainer(*self.bench, "--threads", "1,2").stderr.count("only random data"), 1)

    def test_peak_memory_is_each_rows_own(self):
        many, one = self.trainer_json(*self.bench, "--device", "cpu", "--threads", "200,1", "--steps", 1)
        self.assertLess(one["peak_rss_mib"], many["peak_rss_mib"] - 1)

    def test_layers(self):
        (row,) = self.trainer_json(*self.bench, "--device", "cpu", "--threads", 1, "--layers")
        convolutions = [layer for layer in row["layers"] if "convolutional" in layer["description"]]
        self.assertEqual([layer["index"] for layer in convolutions], [0, 2])
        self.assertTrue(all(layer["forward_ms"] > 0 and layer["backward_ms"] > 0 for layer in convolutions))

    def test_faults_are_refused(self):
        self.assertIn('"x"', self.trainer(*self.bench, "--threads", "1,x", status=2).stderr)
        self.assertIn("cannot use cuda", self.trainer(*self.bench, "--device", "cpu,cuda", status=1).stderr)
        self.assertIn("A.json B.json", self.trainer("bench", "--compare", "a.json", status=2).stderr)
        self.assertIn("not results of bench", self.trainer("bench", "--compare", "net.cfg", "net.cfg", status=1).stderr)

    def test_compare(self):
        self.trainer(*self.bench, "--device", "cpu", "--threads", "1,2", "--out", "saved")
        one, two = json.loads((self.folder / "saved/net_bench.json").read_text())
        faster = {**one, "images_per_second": 3 * one["images_per_second"], "device_name": "Another CPU"}
        self.write("b.json", json.dumps([faster, {**two, "device": "cuda:0", "device_name": "A card"}]))
        output = self.trainer("bench", "--compare", "saved/net_bench.json", "b.json").stdout
        self.assert_says(output, one["device_name"], "Another CPU", "A card")
        self.assertRegex(output, r"cpu +1 .* 3\.00\ncpu +2 .* - +- +-\ncuda:0 +2 +- +- ")
