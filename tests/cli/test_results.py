"""What a user learns of a model: mistakes, tables, thresholds, the verdict on learning, and trustworthy scores."""

import base64
import csv
import io
import json
import random
import re
import shutil

import scenes
from support import ROOT, TINY_CFG, ProgramTest, write_colour_folders, write_png


def figures_of(path):
    return json.loads(re.search(r'id="figures">(.*?)</script>', path.read_text(), re.DOTALL)[1])


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


class ResultTest(ProgramTest):
    def saved(self, *arguments):
        score = self.trainer_json("eval", *arguments, "--save", "shown")
        rows = rows_of((self.folder / "shown/eval.csv").read_text())
        return score, rows, figures_of(self.folder / "shown/eval.html")["score"]


class Mistakes(ResultTest):
    def test_a_wrong_label_is_shown_first_in_the_report_and_by_eval(self):
        job = self.tiny_job()
        (self.folder / "colours/val/red/0.png").rename(self.folder / "colours/val/blue/misfiled.png")
        run = self.trainer_json(*job, "--validate-every", 5, "--patience", 100)
        score, rows, shown = self.saved("net.cfg", "out/net_best.weights", "--data", "colours")
        reported = figures_of(self.folder / "out/net.html")["score"]
        self.assertLess(run["best_step"], run["steps"])
        self.assertEqual(reported.pop("step"), run["best_step"])
        self.assertEqual(reported, shown)
        (mistake,) = shown["mistakes"]
        self.assertEqual(
            (mistake["file"], mistake["label"], mistake["predicted"]), ("colours/val/blue/misfiled.png", 0, 2)
        )
        self.assertEqual(base64.b64decode(mistake["jpeg"], validate=True)[:2], b"\xff\xd8")
        self.assertEqual(len(rows), score["images"])
        (wrong,) = (row for row in rows if row["result"] == "wrong")
        self.assertEqual((wrong["file"], wrong["name"], wrong["true_name"]), (mistake["file"], "red", "blue"))

    def test_names_and_paths_stay_text_in_both_tables(self):
        write_colour_folders(self.folder / "=set", names=['-1,"2"', "@x", "ü"])
        self.write("net.cfg", TINY_CFG)
        self.trainer("train", "net.cfg", "--data", "=set")
        job = ["net.cfg", "backup/net_final.weights"]
        _, rows, _ = self.saved(*job, "--data", "=set")
        predicted = rows_of(self.trainer("predict", *job, "=set/val", "--csv").stdout)
        self.assertEqual({row["true_name"] for row in rows}, {'\'-1,"2"', "'@x", "ü"})
        self.assertEqual(rows[-1]["file"], "'=set/val/ü/3.png")
        self.assertEqual(
            [(row["file"], row["name"]) for row in predicted], [(row["file"], row["name"]) for row in rows]
        )

    def test_a_detectors_rows_counts_and_thresholds_agree(self):
        scenes.make_data(self.folder, detector=True)
        self.write("scenes.cfg", scenes.detector_cfg(150))
        self.trainer("train", "scenes.cfg")
        job = ["scenes.cfg", "backup/scenes_final.weights"]

        def f1(*flags):
            _, rows, _ = self.saved(*job, *flags)
            results = [row["result"] for row in rows if row["result"]]
            return 2 * results.count("right") / (len(results) + results.count("right"))

        score, rows, shown = self.saved(*job, "--thresh", 0.05, "--nms", 0.9)
        counts = {
            name: sum(row["result"] == name for row in rows) for name in ("right", "missed", "false", "duplicate")
        }
        self.assertEqual(counts["right"] + counts["missed"], sum(row["boxes"] for row in score["classes"]))
        self.assertEqual(counts["right"], round(sum(row["boxes"] * row["recall"] for row in score["classes"])))
        self.assertTrue(counts["duplicate"] and counts["false"], counts)
        for name in ("missed", "false", "duplicate"):
            self.assertEqual(sum(mistake["counts"][name] for mistake in shown["mistakes"]), counts[name])
        self.assertEqual(len({row["file"] for row in rows}), 24)
        flags = ["images/valid", "--csv", "--thresh", 0.05]
        loose, strict = (rows_of(self.trainer("predict", *job, *flags, "--nms", iou).stdout) for iou in (0.9, 0))
        self.assertEqual(sum(bool(row["name"]) for row in loose), sum(counts.values()) - counts["missed"])
        self.assertLess(len(strict), len(loose))

        best = self.trainer_json("eval", *job)
        self.assertAlmostEqual(f1("--thresh", best["best_thresh"]), best["best_f1"], 6)
        self.assertLessEqual(max(f1("--thresh", thresh) for thresh in (0.02, 0.1, 0.3, 0.6)), best["best_f1"] + 1e-6)


class Learning(ProgramTest):
    def test_of_equal_scores_the_lower_loss_is_the_best(self):
        run = self.trainer_json(*self.tiny_job(), "--set", "max_batches=90", "--validate-every", 30)
        with (self.folder / "out/net.csv").open() as table:
            rows = [row for row in csv.DictReader(table) if row["top1"]]
        self.assertEqual([row["top1"] for row in rows], ["1"] * 3)
        self.assertEqual(run["best_step"], int(min(rows, key=lambda row: float(row["validation_loss"]))["step"]))
        self.assertGreater(run["best_step"], 30)

    def verdict(self, *flags):
        run = self.trainer_json(*flags, "--fresh")
        self.assertEqual(figures_of(self.folder / "out/net.html")["learning"], run["learning"])
        return run["learning"]

    def test_each_staged_run_gets_its_own_verdict(self):
        job = self.tiny_job()
        self.assertEqual(self.verdict(*job, "--set", "max_batches=400"), "settled")
        self.assertEqual(self.trainer_json(*job, "--set", "max_batches=400")["learning"], "settled")
        slow = ["--set", "learning_rate=0.0002", "--set", "max_batches=40", "--validate-every", 10]
        self.assertEqual(self.verdict(*job, *slow), "improving")

        # Here a share of the pictures is plain noise, which can only be learnt by heart.
        self.write("net.cfg", TINY_CFG.replace("[avgpool]", "").replace("hue=.02", "flip=0"))
        noise = random.Random(1)
        for plain, expected in ((20, "overfitting"), (0, "guessing")):
            shutil.rmtree(self.folder / "colours")
            write_colour_folders(self.folder / "colours", train=plain, valid=plain)
            for path in (f"{split}/{name}" for split in ("train", "val") for name in ("blue", "green", "red")):
                for index in range(20):
                    write_png(self.folder / "colours" / path / f"noise{index}.png", 16, 16, noise.randbytes(768))
            self.assertEqual(self.verdict(*job, "--set", "max_batches=400"), expected)
        self.assert_says(self.trainer(*job, "--fresh").stdout, "learning  The model is no better than guessing", "33%")

    def test_runs_are_compared_with_the_settings_that_differ(self):
        job = self.tiny_job()
        first = self.trainer_json(*job)
        self.trainer(*job, "--out", "other", "--seed", 2, "--set", "learning_rate=0.01", "--set", "flip=0")
        runs = self.trainer_json("compare", "out/net_best.weights", "other/")
        self.assertEqual([run["run"] for run in runs], ["out/net", "other/net"])
        self.assertAlmostEqual(runs[0]["best_score"], first["best_score"], 6)
        self.assertEqual(runs[1]["settings"], {"learning_rate": "0.01", "seed": "2", "augmentation": "hue 0.02"})
        self.assert_says(
            self.trainer("compare", "out/net", "other/net.csv").stdout, "learning_rate=0.02", "compare.html"
        )
        self.assert_says(self.trainer("compare", "colours", status=1).stderr, "colours: there is no record")
        mine = self.write("compare.html", "mine")
        self.assert_says(self.trainer("compare", "out", status=1).stderr, "compare.html exists already")
        self.assertEqual(mine.read_text(), "mine")


class TrustedScores(ResultTest):
    JOB = ("net.cfg", "out/net_final.weights")

    def setUp(self):
        super().setUp()
        self.write("net.cfg", TINY_CFG)
        self.photos = write_colour_folders(self.folder / "set", train=20) / "train"
        self.trainer("train", "net.cfg", "--data", "set/train", "--out", "out", "--seed", 5)

    def scored(self, *flags):
        return {row["file"] for row in self.saved(*self.JOB, "--data", "set/train", *flags)[1]}

    def test_the_held_out_images_stay_the_same_when_others_come_and_go(self):
        held = self.scored()
        recorded = re.findall(r"\nval(?: \S+){6} (.*)", (self.folder / "out/net.split").read_text())
        self.assertEqual(held, {f"set/train/{name}" for name in recorded})
        self.assertEqual(len(held), 6)
        trained = [path for path in sorted(self.photos.glob("*/*")) if str(path.relative_to(self.folder)) not in held]
        for path in trained[::18]:
            path.unlink()
        write_png(self.photos / "red/added.png", 4, 4, bytes(48))
        self.assertEqual(self.scored("--seed", 9), held)
        gone, replaced, *rest = sorted(held)
        (self.folder / gone).unlink()
        trained[1].rename(self.folder / replaced)
        self.assertEqual(self.scored(), set(rest))
        for path in rest:
            (self.folder / path).unlink()
        self.assert_says(self.trainer("eval", *self.JOB, "--data", "set/train", status=1).stderr, "trained on", "--all")

    def test_a_run_without_a_record_keeps_its_split(self):
        held = self.scored()
        (self.folder / "out/net.split").unlink()
        self.assertEqual(self.scored(), held)
        (self.photos / "red/0.png").unlink()
        self.assert_says(self.trainer("eval", *self.JOB, "--data", "set/train", status=1).stderr, "no record", "--all")

    def test_a_folder_that_the_run_has_never_seen_is_scored_whole(self):
        for path in list(self.folder.glob("set/val/*/*")):
            path.rename(path.with_name(f"new{path.name}"))
        self.assertEqual(self.trainer_json("eval", *self.JOB, "--data", "set/val")["images"], 12)
        self.assertEqual(self.trainer_json("eval", *self.JOB, "--data", "set/val", "--all")["images"], 12)

    def test_training_images_are_never_taken_for_held_out_ones(self):
        self.trainer("train", "net.cfg", "--data", "set", "--out", "out", "--fresh")
        self.assert_says(self.trainer("eval", *self.JOB, "--data", "set/train", status=1).stderr, "60 of its 60 images")
        said = self.trainer("eval", *self.JOB, "--data", "set/train", "--all").stderr
        self.assert_says(said, "trained on 60 of the scored images")
        self.assertNotIn("top1", self.trainer_json("train", *self.JOB, "--data", "set/train", "--out", "more"))

    def test_classes_are_matched_by_name(self):
        shutil.rmtree(self.folder / "set/val/blue")
        score = self.trainer_json("eval", *self.JOB, "--data", "set/val", "--all")
        self.assertEqual((score["top1"], [row["images"] for row in score["classes"]]), (1, [0, 4, 4]))
        self.write("set/val/classes.txt", "red\ngreen\n")
        self.assertEqual(self.trainer_json("eval", *self.JOB, "--data", "set/val", "--all"), score)
        (self.photos / "blue").rename(self.photos / "sky")
        for command in (["eval", *self.JOB], ["predict", *self.JOB, "set/val"]):
            said = self.trainer(*command, "--data", "set/train", status=1).stderr
            self.assert_says(said, 'not trained on a class "sky"', "blue, green, red")


class Export(ProgramTest):
    def test_it_replaces_only_its_own_files(self):
        case = ROOT / "tests/vectors/core-batchnorm-avgpool"
        shutil.copy(case / "net.weights", self.folder)
        job = ["export", case / "net.cfg", "net.weights"]
        for _ in range(2):
            self.assertEqual(self.trainer_json(*job)["file"], "net.onnx")
        self.assert_says(self.trainer(*job, "--out", "net.weights", status=1).stderr, "would replace")
        mine = self.write("net.onnx", "from another program")
        self.assert_says(self.trainer(*job, status=1).stderr, "net.onnx exists already")
        self.assertEqual(mine.read_text(), "from another program")
