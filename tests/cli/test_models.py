"""A model file is all that is needed, a run remembers its flags, and scores are true."""

import csv
import json
import os
import random
import shutil
import signal
import struct

import scenes
from data_writers import noise, put
from jobs import running, wait_until
from support import TINY_CFG, TRAINER, ProgramTest, write_colour_folders, write_png


def header_of(path):
    data = path.read_bytes()
    return json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])


def rows_of(path):
    with path.open(encoding="utf-8-sig") as table:
        return list(csv.DictReader(table))


class Classifiers(ProgramTest):
    def setUp(self):
        super().setUp()
        self.write("net.cfg", TINY_CFG)
        write_colour_folders(self.folder / "all", train=20, valid=10)
        self.job = ["train", "net.cfg", "--data=all/train", "--out=out"]

    def test_a_model_alone_answers_as_its_cfg_and_weights_do(self):
        self.assertEqual(self.trainer_json(*self.job, "--set=width=24")["model"], "out/net.safetensors")
        expected = self.trainer("predict", "net.cfg", "out/net_best.weights", "all/val", "--json").stdout
        scored = self.trainer_json("eval", "out/net.safetensors")
        self.assertEqual(self.trainer_json("eval", "net.cfg", "out/net_best.weights", "--data=all/train"), scored)
        (self.folder / "out/net.safetensors").rename(self.folder / "given")
        shutil.rmtree(self.folder / "out")
        (self.folder / "net.cfg").unlink()
        self.assertEqual(self.trainer("predict", "given", "all/val", "--json").stdout, expected)
        self.assertEqual(self.trainer_json("eval", "given", "--data=all/train"), scored)
        self.assertEqual(scored["images"], 6)
        self.assertIn("name them with --data", self.trainer("eval", "given", status=1).stderr)
        self.trainer("export", "given", "--out=m.onnx")
        project = self.trainer_json("new", "next.cfg", "--data=all/train", "--from=given", "--seed=5")
        self.assertEqual((project["classes_kept"], project["width"], project["layers_new"]), (3, 24, 0))
        self.assertEqual(self.trainer_json("train", "next.cfg", "--epochs=1")["trained_on"], 0)
        metadata = header_of(self.folder / "given")["__metadata__"]
        self.assertEqual(json.loads(metadata["names"]), ["blue", "green", "red"])
        self.assertNotRegex(json.dumps(metadata), "png|all/train|" + self.folder.name)

    def test_cut_and_foreign_files_are_refused(self):
        self.trainer(*self.job)
        whole = (self.folder / "out/net.safetensors").read_bytes()
        cases = [(whole[:size], "cut short") for size in (0, 7, 100, len(whole) - 1)]
        cases += [(whole.replace(b'"trainer"', b'"pytorch"'), "no cfg"), (b"<html>" * 9, "not a safetensors file")]
        cases += [(whole.replace(b'"version":"1"', b'"version":"2"'), "newer trainer")]
        for content, phrase in cases:
            (self.folder / "m.safetensors").write_bytes(content)
            self.assert_says(self.trainer("predict", "m.safetensors", "all/val", status=1).stderr, "m.safet", phrase)
        self.assertIn("--from out/net.safetensors", self.trainer("train", "out/net.safetensors", status=1).stderr)

    def test_a_run_remembers_its_flags_until_the_cfg_changes_them(self):
        self.trainer(*self.job, "--epochs=3", "--set=learning_rate=0.03")
        (self.folder / "out/net_final.weights").unlink()
        self.assertEqual(self.trainer_json(*self.job)["steps"], 21)
        self.trainer(*self.job, "--epochs=4")
        self.write("net.cfg", TINY_CFG.replace("0.02\n", "0.01\n").replace("=30", "=40"))
        self.trainer(*self.job)
        rates = {row["step"]: row["learning_rate"] for row in rows_of(self.folder / "out/net.csv")}
        self.assertEqual((rates["21"], rates["27"], rates["40"]), ("0.03", "0.03", "0.01"))

    def test_classes_keep_their_names_when_the_data_has_another_order(self):
        self.trainer(*self.job)
        for side in ("train", "val"):
            (self.folder / f"all/{side}/blue").rename(self.folder / f"all/{side}/violet")
        still = ["--data=all", "--out=on", "--fresh", "--set=learning_rate=1e-9", "--set=max_batches=1"]
        run = self.trainer_json("train", "net.cfg", "out/net_best.weights", *still)
        self.assertEqual(([row["name"] for row in run["classes"]], run["top1"]), (["violet", "green", "red"], 1))
        self.assertEqual(self.trainer_json("train", "net.cfg", "out/net_best.weights", *still[:2])["steps"], 30)

    def test_each_side_can_be_scored(self):
        self.trainer(*self.job)
        train = self.trainer_json("eval", "out/net.safetensors", "--split=train")
        self.assertEqual((train["images"], train["trained_on"]), (54, 54))
        self.assertIn("54 were trained on", self.trainer("eval", "out/net.safetensors", "--all").stdout)
        self.assertIn("test/", self.trainer("eval", "out/net.safetensors", "--split=test", status=1).stderr)
        (self.folder / "all/test").mkdir()
        (self.folder / "all/val/red").rename(self.folder / "all/test/red")
        for split, images in (("train", 60), ("val", 20), ("test", 10)):
            scored = self.trainer_json("eval", "out/net.safetensors", "--data=all", "--split", split)
            self.assertEqual((scored["images"], scored["trained_on"]), (images, 54 * (split == "train")))

    def test_the_means_over_classes_and_the_interval(self):
        self.trainer(*self.job)
        shutil.rmtree(self.folder / "all/val/green")
        for index in range(5):
            (self.folder / f"all/val/red/{index}.png").rename(self.folder / f"all/val/blue/wrong{index}.png")
        scored = self.trainer_json("eval", "out/net.safetensors", "--data=all/val")
        figures = (scored["top1"], scored["balanced_accuracy"], scored["macro_f1"], *scored["interval"])
        for figure, expected in zip(figures, (0.75, (10 / 15 + 1) / 2, (20 / 25 + 10 / 15) / 2, 0.5313, 0.8881)):
            self.assertAlmostEqual(figure, expected, places=4)

    def test_a_short_run_validates_ten_times_and_two_give_no_verdict(self):
        self.assertEqual(self.trainer(*self.job).stdout.count("validated step"), 10)
        still = ["--fresh", "--set=learning_rate=1e-9", "--validate-every=29", "out/net_best.weights"]
        self.assertEqual(self.trainer_json(*self.job, *still)["learning"], "unknown")

    def test_two_models_are_scored_on_images_that_neither_saw_and_classes_that_both_know(self):
        self.trainer(*self.job)
        other = self.folder / "other"
        for name, source in (("red", "green"), ("green", "red"), ("a", "blue")):
            shutil.copytree(self.folder / "all/val" / source, other / name)
        self.trainer("train", "net.cfg", "--data=other", "--out=two", "--validate-every=0")
        chance = random.Random(2)
        for index in range(24):
            pixels = bytes(chance.randrange(100) + 150 * (i % 3 == index % 3) for i in range(20 * 18 * 3))
            write_png(self.folder / "new" / ("red", "green", "blue")[index % 3] / f"{index}.png", 20, 18, pixels)
        shutil.copy(other / "green/0.png", self.folder / "new/red/seen.png")
        shutil.copy(other / "green/1.png", self.folder / "new/red/seen too.png")
        models = ["two/net.safetensors", "out/net.safetensors"]
        result = self.trainer_json("compare", *models, "--data=new")
        self.assertEqual((result["images"] + result["left_out"], result["difference"]), (18, 1))
        self.assertGreater(result["left_out"], 0)
        self.assertEqual(([row["name"] for row in result["classes"]], result["better"]), (["green", "red"], models[1]))
        self.assertIn("cannot tell", self.trainer("compare", models[1], models[1], "--data=new").stdout)
        self.trainer(*self.job[:3], "--out=three", "--seed=2")
        self.assertIn("different sets of validation images", self.trainer("compare", "out", "three").stderr)
        self.assertEqual(self.trainer("compare", "out", "out").stderr, "")

    def test_the_order_of_two_models_does_not_change_which_copies_are_left_out(self):
        for index in range(30):
            noise(self.folder / f"photos/{index % 3}/{index}.png", index)
            copy = self.folder / f"again/{index % 3}/{index}.png"
            put(copy, "")
            copy.write_bytes((self.folder / f"photos/{index % 3}/{index}.png").read_bytes() + b"saved again")
        self.trainer("train", "net.cfg", "--data=photos", "--out=out")
        models = ["out/net.safetensors", shutil.copy(self.folder / "out/net.safetensors", self.folder / "alone")]
        for pair in (models, models[::-1]):
            self.assertEqual(self.trainer_json("compare", *pair, "--data=again")["left_out"], 27)

    def test_names_in_another_order_do_not_rename_the_answers(self):
        self.trainer(*self.job)
        self.write("other.names", "red\ngreen\nblue\n")
        self.write("other.data", "names=other.names\n")
        answer = self.trainer_json("predict", "out/net.safetensors", "all/val/red/0.png", "--data=other.data")
        self.assertEqual(answer["name"], "red")

    def test_a_run_cannot_replace_the_start_of_its_folds_or_a_model_by_an_export(self):
        self.trainer(*self.job)
        refused = self.trainer(*self.job, "out/net.safetensors", "--fresh", "--folds=2", status=1)
        self.assertIn("start from a copy", refused.stderr)
        self.assertIn(
            "another schedule", self.trainer(*self.job, "--set=learning_rate=1", "--folds=2", status=1).stderr
        )
        self.trainer("export", "out/net.safetensors", "--out=out/net_final.weights", status=1)
        self.trainer(*self.job, "--fresh")
        self.assertEqual(self.trainer_json("eval", "out/net.1/net.safetensors")["images"], 6)

    def test_flags_outlast_a_kill_before_the_first_checkpoint_and_patience_a_finish(self):
        log = self.folder / "log"
        job = ["env", "-C", self.folder, TRAINER, *self.job, "--epochs=9999", "--patience=1", "--validate-every=99999"]
        with running(job, log) as process:
            wait_until((self.folder / "out/net.csv").exists, process, log)
        first = self.trainer_json(*self.job)
        self.assertEqual((first["steps"], self.trainer_json(*self.job)["steps_trained"]), (200, 0))

    def test_a_name_that_is_not_utf8_gives_a_table_that_is(self):
        self.trainer(*self.job)
        (self.folder / "all/val/red/0.png").rename(self.folder / os.fsdecode(b"all/val/red/caf\xe9.png"))
        self.assertIn("caf?.png", self.trainer("predict", "out/net.safetensors", "all/val", "--csv").stdout)


class Folds(ProgramTest):
    def setUp(self):
        super().setUp()
        self.job = [*self.tiny_job(), "--folds=3", "--threads=1"]
        for name in ("0.png", "1.png"):
            (self.folder / "colours/train/red" / name).rename(self.folder / f"colours/train/blue/wrong{name}")
        shutil.copy(self.folder / "colours/train/blue/wrong0.png", self.folder / "colours/train/blue/wrong copy.png")

    def test_wrong_labels_come_first_with_their_copies_and_one_model_is_kept(self):
        folds = self.trainer_json(*self.job)["folds"]
        rows = rows_of(self.folder / folds["suspects"])
        self.assertEqual(
            [("wrong" in row["file"], row["name"], row["true_name"]) for row in rows], [(1, "red", "blue")] * 3
        )
        self.assertEqual(len({row["fold"] for row in rows if "wrong1" not in row["file"]}), 1)
        self.assertAlmostEqual(folds["mean"], sum(folds["scores"]) / 3, places=6)
        self.assertTrue(folds["interval"][0] < folds["mean"] < folds["interval"][1] and folds["spread"] > 0)
        kept = [path.name for pattern in ("*.safetensors", "*.checkpoint") for path in self.folder.rglob(pattern)]
        self.assertEqual(kept, ["net.safetensors", "net.checkpoint"])
        self.assertEqual((self.folder / folds["page"]).read_text().count('"jpeg":'), 3)

    def test_a_stop_in_a_fold_changes_nothing(self):
        job = [*self.job, "--set=max_batches=1500"]
        expected = self.trainer_json(*job, "--out=unbroken")["folds"]["scores"]
        log = self.folder / "log"
        with running(["env", "-C", self.folder, TRAINER, *job], log) as process:
            wait_until((self.folder / "out/net.folds/fold2.csv").exists, process, log)
            process.send_signal(signal.SIGTERM)
            self.assertIn(process.wait(), (0, 75))
        resumed = self.trainer(*self.tiny_job(), "--json")
        self.assertEqual(json.loads(resumed.stdout)["folds"]["scores"], expected)
        self.assertNotIn("fold      1 of 3", resumed.stderr)
        self.assertEqual(*(rows_of(self.folder / out / "net.suspects.csv") for out in ("out", "unbroken")))


class Detectors(ProgramTest):
    def setUp(self):
        super().setUp()
        scenes.make_data(self.folder, detector=True)
        self.write("scenes.cfg", scenes.detector_cfg(500))
        self.run_result = self.trainer_json("train", "scenes.cfg")
        self.weights = ["scenes.cfg", "backup/scenes_best.weights"]

    def test_each_class_has_its_threshold_in_the_model_and_beside_the_weights(self):
        scored = self.trainer_json("eval", "backup/scenes.safetensors")
        thresholds = [row["thresh"] for row in scored["classes"]]
        self.assertEqual(thresholds, [row["best_thresh"] for row in scored["classes"]])
        self.assertEqual(len(set(thresholds)), 3)
        found = self.trainer("predict", "backup/scenes.safetensors", "images/valid", "--json").stdout
        self.assertEqual(self.trainer("predict", *self.weights, "images/valid", "--json").stdout, found)
        every = self.trainer("predict", *self.weights, "images/valid", "--json", "--thresh=0.005").stdout
        for chosen, line in zip(found.splitlines(), every.splitlines()):
            above = [box for box in json.loads(line)["detections"] if box["confidence"] > thresholds[box["class"]]]
            self.assertEqual(json.loads(chosen)["detections"], above)

    def test_absent_classes_do_not_count_but_darknet_keeps_its_figure(self):
        before = self.trainer_json("eval", *self.weights)["classes"]
        for path in (self.folder / "labels/valid").iterdir():
            path.write_text("".join(line for line in path.read_text().splitlines(True) if line[0] != "2"))
        scored = self.trainer_json("eval", *self.weights)
        self.assertIsNone(scored["classes"][2]["ap50"])
        self.assertAlmostEqual(scored["map50"], (before[0]["ap50"] + before[1]["ap50"]) / 2, places=6)
        said = self.trainer("detector", "map", "scenes.data", *self.weights).stdout
        self.assertAlmostEqual(float(said.split("0.50) = ")[1].split(",")[0]), scored["map50"] * 2 / 3, places=3)

    def test_a_class_that_has_only_difficult_objects_has_no_false_boxes(self):
        for path in (self.folder / "labels/valid").iterdir():
            objects = ""
            for label, x, y, w, h in scenes.read_boxes(path):
                corners = zip(
                    ("xmin", "ymin", "xmax", "ymax"),
                    (80 * x - 40 * w, 60 * y - 30 * h, 80 * x + 40 * w, 60 * y + 30 * h),
                )
                box = "".join(f"<{key}>{value}</{key}>" for key, value in corners)
                objects += f"<object><name>{scenes.NAMES[int(label)]}</name><difficult>{int(label == 0)}</difficult>"
                objects += f"<bndbox>{box}</bndbox></object>"
            self.write(f"voc/{path.stem}.xml", f"<annotation>{objects}</annotation>")
            shutil.copy(self.folder / f"images/valid/{path.stem}.png", self.folder / "voc")
        self.trainer("eval", "backup/scenes.safetensors", "--data=voc", "--all", "--save=seen")
        results = [row["result"] for row in rows_of(self.folder / "seen/eval.csv") if row["name"] == "red"]
        self.assertGreater(results.count("ignored"), 0.8 * len(results))

    def test_folds_find_an_object_without_a_label(self):
        self.write("labels/train/0.txt", "")
        folds = self.trainer_json("train", "scenes.cfg", "--fresh", "--folds=2")["folds"]
        first = rows_of(self.folder / folds["suspects"])[:5]
        self.assertIn(("images/train/0.png", "false"), [(row["file"], row["result"]) for row in first])
        result = self.trainer_json(
            "compare", "backup/scenes.1/scenes.safetensors", "backup/scenes.safetensors", "--data=scenes.data"
        )
        self.assertAlmostEqual(result["models"][0]["score"], self.run_result["best_score"], places=6)
        self.assertTrue(result["interval"][0] < result["difference"] < result["interval"][1])
