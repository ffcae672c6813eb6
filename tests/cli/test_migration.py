"""Runs that a release began go on with the images that they began with, however today's trainer reads their folders."""

import json
import shutil

from data_writers import recorded_sides
from launcher import largest_difference
from record_runs import CASES, END, STOP, write_case
from support import ROOT, ProgramTest

RELEASES = sorted((ROOT / "tests/fixtures").glob("runs-*"))


class Migration(ProgramTest):
    def restore(self, release, case):
        shutil.rmtree(self.folder)
        shutil.copytree(release / case, self.folder / "backup")
        return write_case(self.folder, case)

    def test_an_unfinished_run_resumes_on_its_own_split(self):
        self.assertEqual(len(RELEASES), 2)
        for release in RELEASES:
            for case in CASES:
                with self.subTest(release.name, case=case):
                    job = self.restore(release, case)
                    images = json.loads((release / case / "validated.json").read_text())
                    scored = self.trainer_json("eval", "net.cfg", "backup/net_best.weights", "--data=set")
                    self.assertEqual(scored["images"], images)
                    for steps in (STOP + 2, END):  # The second job has today's record.
                        run = json.loads(self.trainer(*job, f"--set=max_batches={steps}").stdout)
                        self.assertEqual((run["steps_trained"], run["images"]), (2, images))
                    if case != "repeats":  # Its repeated rows now count once.
                        final = self.folder / "backup/net_final.weights"
                        self.assertLess(largest_difference(final, release / case / "finished.weights"), 1e-4)

    def test_repeated_rows_do_not_move_the_split(self):
        """Both releases held out the same images, and the second recorded their names."""
        recorded = (ROOT / "tests/fixtures/runs-9b16dc4/repeats/net.split").read_text().splitlines()
        held = {line.split(" set/")[1] for line in recorded if line.startswith("held-out")}
        for release in RELEASES:
            self.trainer(*self.restore(release, "repeats"))
            sides = recorded_sides(self.folder / "backup/net.split")
            self.assertEqual({path for path, side in sides.items() if side == "val"}, held)

    def test_a_run_whose_images_have_changed_does_not_resume(self):
        for release in RELEASES:
            for case, image in (("own", "train/ant/0.png"), ("nested", "bee/train/1.png")):
                job = self.restore(release, case)
                before = {path.name: path.read_bytes() for path in (self.folder / "backup").iterdir()}
                (self.folder / "set" / image).unlink()
                self.assertIn("other data", self.trainer(*job, status=1).stderr)
                self.assertEqual({name: (self.folder / "backup" / name).read_bytes() for name in before}, before)

    def test_a_fresh_start_reads_the_folder_as_any_new_run_does(self):
        for release in RELEASES:
            job = self.restore(release, "nested")
            self.assertEqual(json.loads(self.trainer(*job, "--fresh").stdout)["images"], 12)

    def test_released_weights_are_not_validated_on_their_training_images(self):
        for release in RELEASES:
            self.restore(release, "flat")
            self.trainer("new", "two.cfg", "--data=set", "--from=net.cfg", "--weights=backup/net_best.weights")
            # Each image has a twin, and those releases held out one of each class without its twin.
            held = {path for path, side in recorded_sides(self.folder / "two.split").items() if side == "val"}
            self.assertLessEqual(held, {"ant/late.pgm"})
