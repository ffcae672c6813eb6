"""Pictures, cfgs and command lines as people really have them."""

import shutil

import scenes
from support import ROOT, TINY_CFG, ProgramTest

IMAGES = ROOT / "tests/fixtures/images"


class Pictures(ProgramTest):
    def setUp(self):
        super().setUp()
        self.trainer(*self.tiny_job(), "--set=max_batches=5")

    def predict(self, image, *flags, status=0):
        result = self.trainer("predict", "net.cfg", "out/net_final.weights", image, "--csv", *flags, status=status)
        self.said = result.stderr
        return result.stdout.split(",")[-3:]

    def changed(self, name, change):
        (self.folder / "changed").write_bytes(change((IMAGES / name).read_bytes()))
        return "changed"

    def test_every_format_gives_the_same_pixels(self):
        others = [path for path in IMAGES.glob("colour*") if path.suffix not in (".png", ".jpg")]
        self.assertEqual(len(others), 8)
        expected = self.predict(IMAGES / "colour.png")
        self.assertNotEqual(expected, self.predict(IMAGES / "grey.png"))
        for path in others:
            with self.subTest(path.name):
                self.assertEqual((self.predict(path), self.said), (expected, ""))
                self.predict(self.changed(path.name, lambda content: content[: len(content) // 2 - 20]), status=1)

    def test_a_jpeg_may_lack_its_end_marker_and_nothing_else(self):
        for name in ("colour-baseline.jpg", "colour-progressive.jpg"):
            self.assertEqual(
                self.predict(self.changed(name, lambda content: content[:-2])), self.predict(IMAGES / name)
            )
            self.predict(self.changed(name, lambda content: content[:-8]), status=1)
        self.predict(self.changed(name, lambda content: content[: content.rindex(b"\xff\xda")]), status=1)
        self.assertIn("lacks its last scans", self.said)

    def test_a_png_with_a_wrong_checksum_is_damaged(self):
        self.predict(self.changed("colour.png", lambda content: content[:-13] + b"?" + content[-12:]), status=1)
        self.assertIn("checksum", self.said)

    def test_deep_pixels_are_mapped_by_the_range_or_earn_a_warning(self):
        expected = self.predict(IMAGES / "grey.png")
        for name in ("thermal.png", "thermal.tif", "thermal-float.tif"):
            self.assertNotEqual(self.predict(IMAGES / name), expected)
            self.assert_says(self.said, name, "pixel_range=7000,7200")
            self.assertEqual((self.predict(IMAGES / name, "--set=pixel_range=7000,7256"), self.said), (expected, ""))

    def test_training_maps_deep_pixels_too(self):
        results = []
        for name, flags in (("grey.png", []), ("thermal.png", ["--set=pixel_range=7000,7256"])):
            shutil.copy(IMAGES / name, self.folder / "colours/train/red/0.png")
            self.trainer(*self.tiny_job(), "--fresh", *flags)
            results.append((self.folder / "out/net_final.weights").read_bytes())
        self.assertEqual(*results)


class Cfgs(ProgramTest):
    def train(self, cfg, status=0):
        return self.trainer(*self.tiny_job(cfg), "--fresh", status=status).stderr

    def weights(self, cfg):
        self.said = self.train(cfg)
        return (self.folder / "out/net_final.weights").read_bytes()

    def test_what_darknet_trains_gives_the_clean_cfgs_weights(self):
        clean = TINY_CFG.replace("hue", "policy=steps\nsteps=10,20\nscales=.1,.1\nhue").replace("=leaky", "=swish")
        odd = clean.replace("10,20", "10.0,20.9").replace("=swish", "=SiLU") + "Text from a web page\n"
        self.assertEqual(self.weights(clean), self.weights(odd))
        self.assert_says(self.said, "20.9 is cut to 20", "Text from a web page")

    def test_one_mistake_gives_one_message(self):
        for cfg, phrase in (
            (TINY_CFG.replace("pad=1", "pad=yes"), 'pad needs a whole number, not "yes" (also on line 24)'),
            (TINY_CFG.replace("hue", "policy=steps\nsteps=1,x\nscales=.1,.1\nhue"), "steps needs"),
            (TINY_CFG.replace("[convolutional]", "[convolution]"), "did you mean [convolutional]? (also on line"),
            (scenes.detector_cfg(1).replace("[yolo]", "[Gaussian_yolo]"), "gaussian_yolo"),
            (scenes.detector_cfg(1).replace("14,18", "14;18").replace("14;", "x"), "anchors needs"),
        ):
            (line,) = self.train(cfg, status=1).splitlines()
            self.assertIn(phrase, line)
        self.assertEqual(self.train(TINY_CFG.replace("pad=1", "pad=1\nfilter=3")).count("unknown key filter"), 1)

    def test_a_backbone_for_other_channels_is_named(self):
        self.train(TINY_CFG)
        self.trainer("partial", "net.cfg", "out/net_final.weights", "backbone", 3)
        said = self.trainer(*self.tiny_job(), "backbone", "--set=channels=1", "--fresh", status=1).stderr
        self.assert_says(said, "3 channels", "channels=1")


class CommandLines(ProgramTest):
    def setUp(self):
        super().setUp()
        scenes.make_data(self.folder, detector=True, train=8, valid=2)
        self.write("scenes.cfg", scenes.detector_cfg(2))
        self.job = ["scenes.data", "scenes.cfg"]

    def test_flags_may_stand_anywhere(self):
        for words in (
            ["detector", "-map", "-dont_show", "train", *self.job, "-clear", 1],
            ["-i", -1, "-clear", "detector", "--threads", 1, "-mAP_epochs", 2, "-verbose", "train", "-map", *self.job],
            ["detector", "-out", "test", "train", *self.job, "-map", "-dontshow", "-ext_output", "-json_port", 8070],
        ):
            self.assertIn("mean average precision", self.trainer(*words).stdout)

    def test_a_flag_without_effect_is_accepted_and_others_are_not(self):
        self.assertIn("check --preview", self.trainer("detector", "train", *self.job, "-show_imgs").stderr)
        for flag in ("-skipclasses", "-mapp"):
            self.assertIn(flag, self.trainer("detector", "train", *self.job, flag, status=2).stderr)

    def test_other_starting_weights_follow_a_finished_run(self):
        self.trainer("detector", "train", *self.job, "--out=first")
        self.trainer("detector", "train", *self.job, "first/scenes_final.weights", "-clear", "--out=out")
        self.assertIn("earlier run in out/scenes.", self.trainer("detector", "train", *self.job, "--out=out").stdout)
