"""Nothing that a user wrote, and no finished model, is ever lost."""

import fcntl
import json
import os
import random
import shutil
import subprocess

import scenes
from support import TRAINER, ProgramTest, clean_environment, write_colour_folders

RESULTS = ("_best.weights", "_final.weights", ".safetensors")


class OwnershipTest(ProgramTest):
    def setUp(self):
        super().setUp()
        scenes.make_data(self.folder, detector=True, train=12, valid=4)
        self.write("scenes.cfg", scenes.detector_cfg(2))

    def attempt(self, *arguments):
        command = [TRAINER, *map(str, arguments), "--threads=1"]
        result = subprocess.run(command, cwd=self.folder, env=clean_environment(), capture_output=True, check=False)
        self.assertIn(result.returncode, (0, 1), result.stderr)
        return result

    def contents(self):
        return {path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


class RandomWork(OwnershipTest):
    def run_command(self, chance, steps):
        model = chance.choice([["backup/scenes.safetensors"], ["scenes.cfg", "backup/scenes_final.weights"]])
        train = ["train", "scenes.cfg", f"--set=max_batches={steps}", "--keep-every=2", "--json"]
        commands = [
            train,
            [*train, "--folds=2"],
            [*train, "--fresh", f"--set=learning_rate={chance.uniform(0.001, 0.002)}"],
            [*train, "backup/scenes_best.weights", "--fresh"],
            ["predict", *model, "images/valid", f"--thresh={chance.uniform(0, 0.3)}", "--save=found"],
            ["eval", *model, "--save=found"],
            ["export", *model],
            ["compare", "backup"],
            ["new", "next.cfg", "--data=scenes.data", "--from=scenes.cfg", f"--seed={steps}"],
        ]
        command = chance.choice(commands[:4] * 2 + commands)
        result = self.attempt(*command)
        if command[0] != "train" or result.returncode != 0:
            return set()
        self.assertTrue(json.loads(result.stdout)["finished"])
        paths = [self.folder / f"backup/scenes{suffix}" for suffix in RESULTS]
        return {path.read_bytes() for path in paths if path.exists()}

    def change_a_file(self, chance, precious):
        """As a user would: adds to a file, changes a byte in it, or writes a new one in its place."""
        patterns = ("backup/scenes*.*", "backup/scenes.folds/*", "found/[!.]*", "compare.html", "next.*")
        files = sorted(path for pattern in patterns for path in self.folder.glob(pattern) if path.is_file())
        files += [self.folder / f"backup/scenes{suffix}" for suffix in (".csv", ".html", "_2.weights", *RESULTS)]
        path = chance.choice(files)
        old = path.read_bytes() if path.exists() else b""
        new = chance.choice([old + b"note", old[:-1] + b"!", b"mine"])
        new = new if len(new) > 4 else b"mine %d" % chance.getrandbits(64)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(new)
        precious.discard(old)
        precious.add(new)

    def copy_a_folder(self, chance):
        """All its files get new times, and the hidden ones may stay behind."""
        folder = self.folder / chance.choice(["backup", "found"])
        if folder.exists():
            ignore = chance.choice([None, shutil.ignore_patterns(".*")])
            shutil.copytree(folder, self.folder / "copy", ignore=ignore, copy_function=shutil.copyfile)
            shutil.rmtree(folder)
            (self.folder / "copy").rename(folder)

    def test_commands_edits_and_copies_lose_nothing(self):
        for seed in range(int(os.environ.get("SEEDS", "8"))):
            self.setUp()
            chance, precious, models = random.Random(seed), set(), 0
            for turn in range(40):
                action = chance.random()
                if action < 0.25:
                    self.change_a_file(chance, precious)
                elif action < 0.32:
                    self.copy_a_folder(chance)
                else:
                    finished = self.run_command(chance, 2 + turn // 4)
                    precious |= finished
                    models += bool(finished)
                self.assertEqual([lost[:60] for lost in precious - self.contents()], [], f"seed {seed}, turn {turn}")
            self.assertGreater(models, 2)


class Outputs(OwnershipTest):
    PREDICT = ("predict", "backup/scenes.safetensors", "images/valid", "--save=found")

    def setUp(self):
        super().setUp()
        self.trainer("train", "scenes.cfg")

    def test_predictions_replace_only_their_own_files(self):
        self.trainer(*self.PREDICT, "--thresh=0.001")
        self.trainer(*self.PREDICT, "--thresh=0.999")
        self.assertEqual((self.folder / "found/1.txt").read_text(), "")
        for name in ("found/1.txt", "found/2.png"):
            path = self.folder / name
            before = path.read_bytes()
            path.write_bytes(before + b"0 .5 .5 .1 .1\n")
            self.assert_says(self.trainer(*self.PREDICT, status=1).stderr, name, "has been changed")
            self.assertEqual(path.read_bytes(), before + b"0 .5 .5 .1 .1\n")
            path.write_bytes(before)

    def test_the_bytes_of_another_of_its_files_are_the_users_choice(self):
        self.trainer(*self.PREDICT)
        shutil.copyfile(self.folder / "found/0.png", self.folder / "found/1.png")
        self.assertIn("found/1.png exists", self.trainer(*self.PREDICT, status=1).stderr)

    def test_images_of_one_name_can_be_traced(self):
        said = self.trainer(*self.PREDICT[:2], "images/train/0.png", "images/valid/0.png", "--save=found", "--json")
        saved = [json.loads(line)["saved"] for line in said.stdout.splitlines()]
        self.assertEqual(saved, ["found/0.png", "found/0-2.png"])
        self.assertIn("images/valid/0.png is saved as found/0-2.png", said.stderr)

    def test_a_second_writer_has_its_own_draft_and_a_killed_ones_is_used_again(self):
        export = ("export", "backup/scenes.safetensors", "--out=m.onnx")
        with self.write(".m.onnx.1.partial", "half").open() as draft:
            fcntl.flock(draft, fcntl.LOCK_EX)
            self.trainer(*export)
            self.assertEqual(draft.read(), "half")
        whole = (self.folder / "m.onnx").read_bytes()
        self.trainer(*export)
        self.assertEqual((list(self.folder.glob("*.partial")), (self.folder / "m.onnx").read_bytes()), ([], whole))

    def test_what_an_interrupted_new_left_does_not_block_the_next(self):
        new = ("new", "next.cfg", "--data=images/train", "--from=scenes.cfg")
        self.trainer(*new)
        (self.folder / "next.cfg").unlink()
        self.trainer(*new)
        (self.folder / "next.cfg").unlink()
        self.write("next.data", "mine")
        self.assertIn("next.data exists", self.trainer(*new, status=1).stderr)


class EarlierRuns(ProgramTest):
    def test_each_run_that_starts_again_moves_whole_and_keeps_its_classes(self):
        job = self.tiny_job()
        self.trainer(*job, "--keep-every=20")
        files = {path.name: path.read_bytes() for path in (self.folder / "out").glob("net*") if path.suffix != ".lock"}
        self.assertNotIn("net.checkpoint.previous", files)
        shutil.rmtree(self.folder / "colours")
        write_colour_folders(self.folder / "colours", names=["c", "b", "a"])
        for _ in range(2):
            self.trainer(*job, "--fresh")
        self.assertEqual({path.name: path.read_bytes() for path in (self.folder / "out/net.1").iterdir()}, files)
        for folder, name in (("out/net.1", "blue"), ("out/net.2", "c")):
            answer = self.trainer_json("predict", "net.cfg", f"{folder}/net_best.weights", "colours/val/c/0.png")
            self.assertEqual(answer["name"], name)

    def test_weights_that_an_earlier_release_set_aside_do_not_take_the_new_runs_names(self):
        self.trainer(*self.tiny_job())
        shutil.copy(self.folder / "out/net_best.weights", self.folder / "out/net_best.weights.old")
        answer = self.trainer_json("predict", "net.cfg", "out/net_best.weights.old", "colours/val/red/0.png")
        self.assertEqual(answer["name"], "2")
