"""Wrong input gets an error with the file, the line and the fix; untidy input gets the clean result."""

import struct

from support import TINY_CFG, ProgramTest

HEAD = "[net]\nwidth=16\nheight=16\nchannels=3\nbatch=2\n"
CONVOLUTION = "[convolutional]\nfilters=3\n"
END = "[avgpool]\n[softmax]\n"
YOLO = "[convolutional]\nfilters=60\n[yolo]\nclasses=7\nnum=3\nanchors=1,1,2,2,3,3\n"


class Cfgs(ProgramTest):
    def test_faults_name_the_line_and_the_mend(self):
        for cfg, phrases in [
            ("", ["net.cfg:1:", "[net]"]),
            ("batch=1\n[net]\n", ["net.cfg:1:", "starts with [net]"]),
            (CONVOLUTION + END, ["net.cfg:1:", "start the file with [net]"]),
            ("[net]\nwidth=16\nchannels=3\n" + END, ["net.cfg:1:", "has no height"]),
            (HEAD + "learning_rate=0,001\n" + END, ["net.cfg:6:", "0.1, not 0,1"]),
            (HEAD + "policy=steps\nsteps=9\nscales=0,1\n" + END, ["net.cfg:8:", "0.1, not 0,1"]),
            (HEAD + "policy=steps\nsteps=5,9,12\nscales=10,0,1,0,1\n" + END, ["net.cfg:8:", "0.1, not 0,1"]),
            (HEAD + "policy=cosine\n" + END, ["net.cfg:6:", "poly"]),
            (HEAD + "[convolutinal]\n" + END, ["net.cfg:6:", "did you mean [convolutional]?"]),
            (HEAD + "[lstm]\n" + END, ["net.cfg:6:", "[lstm]"]),
            (HEAD + "[convolutional]\nfilters=-4\n" + END, ["net.cfg:7:", "from 1 to"]),
            (HEAD + "[convolutional]\nfilters=many\n" + END, ["net.cfg:7:", "whole number"]),
            (
                HEAD + CONVOLUTION + "activation=normalize_channels\n" + END,
                ["net.cfg:8:", "normalize_channels", "leaky"],
            ),
            (HEAD + CONVOLUTION + "antialiasing=1\nxnor=1\n" + END, ["net.cfg:8: antialiasing", "net.cfg:9: xnor"]),
            (HEAD + CONVOLUTION + "groups=2\n" + END, ["net.cfg:8:", "must divide"]),
            (HEAD + CONVOLUTION + "size=17\n" + END, ["net.cfg:8:", "shrinks to nothing", "16x16x3"]),
            (HEAD + CONVOLUTION + "[route]\nlayers=-5\n" + END, ["net.cfg:9:", "missing layer"]),
            (
                HEAD + CONVOLUTION + "[maxpool]\nstride=2\n[route]\nlayers=0,1\n" + END,
                ["net.cfg:11:", "16x16x3", "8x8x3"],
            ),
            (HEAD + CONVOLUTION + "[upsample]\nstride=-2\n" + END, ["net.cfg:9:", "stride=-2"]),
            (HEAD + YOLO + "[route]\nlayers=0\n" + YOLO, ["net.cfg:7:", "net.cfg:15:", "needs filters=36"]),
            (HEAD + CONVOLUTION, ["net.cfg:6:", "no head"]),
            (HEAD + END + CONVOLUTION, ["net.cfg:8:", "ends its branch"]),
            (HEAD.replace("width=16", "width=99999") + END, ["net.cfg:2:", "16384"]),
            (HEAD + "[connected]\noutput=1000000\n" * 2 + END, ["net.cfg:8:", "limit"]),
            (HEAD + "[dropout]\n" * 5000, ["limit of 4096 sections"]),
            (HEAD + "#" * 70000, ["net.cfg:6:", "limit of 65536 bytes"]),
        ]:
            with self.subTest(phrases):
                self.assert_says(self.trainer(*self.tiny_job(cfg), status=1).stderr, *phrases)
                self.assertFalse((self.folder / "out").exists())

    def test_utf_16_is_named(self):
        job = self.tiny_job()
        (self.folder / "net.cfg").write_text(TINY_CFG, encoding="utf-16")
        self.assert_says(self.trainer(*job, status=1).stderr, "net.cfg:1:", "save it as UTF-8")

    def train_text(self, text):
        job = self.tiny_job()
        (self.folder / "net.cfg").write_bytes(text.encode())
        warnings = self.trainer(*job, "--fresh").stderr
        return (self.folder / "out/net_final.weights").read_bytes(), warnings

    def test_however_it_was_saved_it_trains_the_same(self):
        clean = self.train_text(TINY_CFG)
        for text in [
            "\ufeff" + TINY_CFG.replace("\n", "\r\n").strip(),
            TINY_CFG.replace("\n", " // why\r"),
            TINY_CFG.replace("\n", " \t# why\n\n  ").replace("=", " = "),
            TINY_CFG.replace("[net]", "[Net]").replace("batch=8", "Batch=8.0").replace("0.02", "2e-2"),
            TINY_CFG.replace("leaky", "Leaky").replace("[convolutional]", "; a comment\n[ conv ]"),
        ]:
            with self.subTest(text[:30]):
                self.assertEqual(self.train_text(text), clean)

    def test_doubtful_keys_get_a_warning(self):
        clean, _ = self.train_text(TINY_CFG)
        weights, warnings = self.train_text(TINY_CFG.replace("batch=8", "batch=8\nbatch=4\nmomentun=.5"))
        self.assertEqual(weights, clean)
        self.assert_says(warnings, "net.cfg:6: batch is repeated", "net.cfg:7: unknown key momentun", "mean momentum?")
        self.assertIn(
            "effective batch is 6", self.train_text(TINY_CFG.replace("batch=8", "batch=8\nsubdivisions=3"))[1]
        )
        self.assertIn("setting for testing", self.train_text(TINY_CFG.replace("batch=8", "batch=1"))[1])
        self.assertIn(
            "net.cfg:6: burn_in=31 is more than max_batches",
            self.train_text(TINY_CFG.replace("batch=8", "batch=8\nburn_in=31"))[1],
        )
        self.assertIn("--set: unknown key max_batch", self.trainer(*self.tiny_job(), "--set=max_batch=3").stderr)

    def test_too_little_memory_names_the_smallest_subdivisions_that_fits(self):
        job = [
            *self.tiny_job(),
            "--set=width=256",
            "--set=height=256",
            "--set=max_batches=1",
            "--mem=90mb",
            "--threads=1",
        ]
        error = self.trainer(*job, "--set=batch=32", status=1).stderr
        self.assertRegex(error, r"needs [\d.]+ MiB of memory, and there is 90.0 MiB")
        subdivisions = int(error.split("subdivisions=")[1].split()[0])
        self.trainer(*job, "--set=batch=32", f"--set=subdivisions={subdivisions // 2}", status=1)
        self.trainer(*job, "--set=batch=32", f"--set=subdivisions={subdivisions}")
        self.assertRegex(
            self.trainer(*job, "--set=batch=65536", "--fresh", status=1).stderr, r"needs \d+ GiB.*subdivisions=\d+"
        )


class Runs(ProgramTest):
    def test_missing_files(self):
        self.assertIn("absent.cfg: cannot open", self.trainer("train", "absent.cfg", status=1).stderr)
        self.tiny_job()
        self.assert_says(self.trainer("train", "net.cfg", status=1).stderr, "net.data", "--data")
        self.assertIn("nowhere", self.trainer("train", "net.cfg", "--data", "nowhere", status=1).stderr)

    def test_a_folder_that_cannot_be_made_is_found_before_the_first_step(self):
        self.write("file", "")
        result = self.trainer(*self.tiny_job(), "--out", "file/out", status=1)
        self.assert_says(result.stderr, "file", "--out")
        self.assertNotIn("step", result.stdout)

    def test_a_broken_image_is_skipped_in_training_and_an_error_in_predict(self):
        job = self.tiny_job()
        self.write("colours/train/red/broken.png", "not a picture")
        self.assertEqual(self.trainer(*job).stderr.count("broken.png"), 1)
        error = self.trainer("predict", "net.cfg", "out/net_final.weights", "colours/train/red/broken.png", status=1)
        self.assertIn("broken.png", error.stderr)
        self.write("colours/train/red/1.png", "")
        inputs = ("colours/train/red", "colours/train/blue/0.png")
        result = self.trainer("predict", "net.cfg", "out/net_final.weights", *inputs, "--json", status=1)
        self.assertEqual(len(result.stdout.splitlines()), 12)
        self.assert_says(result.stderr, "1.png: the file is empty", "broken.png", "2 of its 13 images")

    def test_a_wrong_count_of_classes_names_the_key_to_change(self):
        error = self.trainer(*self.tiny_job(TINY_CFG.replace("output=3", "output=10")), status=1).stderr
        self.assert_says(error, "10 outputs", "3 class folders", "output at net.cfg:34")

    def test_a_diverged_run_names_its_step_and_keeps_its_checkpoint(self):
        job = [*self.tiny_job(), "--set=policy=steps", "--set=steps=12,13", "--set=scales=1e9,1e9"]
        self.trainer(*job, "--set=max_batches=10")
        kept = (self.folder / "out/net.checkpoint").read_bytes()
        self.assertRegex(self.trainer(*job, status=1).stderr, r"at step 1\d.*lower learning_rate.*step 10 is kept")
        self.assertEqual((self.folder / "out/net.checkpoint").read_bytes(), kept)


class Weights(ProgramTest):
    FIRST_LAYER = 4 * (4 * 8 + 8 * 27)

    def setUp(self):
        super().setUp()
        self.job = self.tiny_job()
        self.trainer(*self.job, "--out", "first")
        self.weights = (self.folder / "first/net_final.weights").read_bytes()

    def given(self, content):
        (self.folder / "given.weights").write_bytes(content)
        return "given.weights"

    def test_wrong_files_are_refused(self):
        for content, phrase in [
            (b"", "empty"),
            (b"<!DOCTYPE html><html>Quota exceeded</html>", "HTML"),
            (self.weights[:-4], "ends inside layer 5"),
            (self.weights[:20], "ends inside layer 0"),
            (self.weights + bytes(8), "another cfg"),
            (self.weights[:-4] + struct.pack("<f", float("nan")), "NaN"),
        ]:
            with self.subTest(phrase):
                self.assert_says(self.trainer(*self.job, self.given(content), status=1).stderr, "given.weights", phrase)

    def test_a_backbone_trains_but_does_not_predict(self):
        backbone = self.given(self.weights[: 20 + self.FIRST_LAYER])
        self.assertIn("2 of 7 layers loaded", self.trainer(*self.job, backbone).stdout)
        self.assertIn("backbone", self.trainer("eval", "net.cfg", backbone, "--data", "colours", status=1).stderr)

    def test_dontload_passes_over_no_bytes(self):
        self.tiny_job(TINY_CFG.replace("filters=8", "filters=8\ndontload=1"))
        rest = self.given(self.weights[:20] + self.weights[20 + self.FIRST_LAYER :])
        self.assertEqual(self.trainer(*self.job, rest, "--set", "learning_rate=0").stderr, "")
        last_layer = -4 * (3 + 3 * 16)
        self.assertEqual((self.folder / "out/net_final.weights").read_bytes()[last_layer:], self.weights[last_layer:])
        whole = self.given(self.weights)
        self.assertIn(
            "get the wrong weights", self.trainer("check", "net.cfg", whole, "--data", "colours", "--fresh").stderr
        )
        self.trainer("-nogpu", "partial", "net.cfg", whole, "cut.weights", 2)
        self.assertEqual((self.folder / "cut.weights").read_bytes()[20:], self.weights[20 : 20 + self.FIRST_LAYER])

    def test_where_training_starts(self):
        given = self.given(self.weights)
        self.assertEqual(self.trainer_json(*self.job, given, "--out", "a")["steps_trained"], 30)
        longer = [*self.job, given, "--set", "max_batches=40"]
        self.assertEqual(self.trainer_json(*longer, "--out", "b")["steps_trained"], 10)
        self.assertEqual(self.trainer_json(*longer, "--out", "c", "--fresh")["steps_trained"], 40)

    def test_a_rate_of_zero_writes_back_what_was_read(self):
        plain = TINY_CFG.replace("batch_normalize=1\n", "")
        self.trainer(*self.tiny_job(plain), "--out", "plain")
        self.trainer(*self.job, "plain/net_final.weights", "--set", "learning_rate=0")
        written = [(self.folder / name / "net_final.weights").read_bytes() for name in ("plain", "out")]
        self.assertEqual(written[0], written[1])
