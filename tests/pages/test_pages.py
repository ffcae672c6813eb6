"""The pages, as Chromium draws them."""

import csv
import random
import re
import struct
import unittest
from urllib.parse import unquote

from browser import CHROMIUM, Browser
from scenes import detector_cfg, make_data
from support import TINY_CFG, ProgramTest, write_colour_folders
from test_profiling import resume_long_history, rows_of

HOSTILE_NAMES = ["<!--<script>", "<img src=x onerror=alert(1)>", "=1+1"]


@unittest.skipUnless(CHROMIUM, "needs chromium")
class Pages(ProgramTest):
    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.close)

    def open(self, name, width=1200):
        """Every page must load quietly, ask for nothing but itself, show no NaN, and fit its window."""
        page = self.folder / name
        self.browser.open(page, width)
        markup = re.sub(r"base64,[^\"]*", "", self.browser.evaluate("document.querySelector('main').innerHTML"))
        self.assertNotRegex(markup, "(?<!the loss is )NaN|undefined|Infinity")
        self.assertLessEqual(self.browser.evaluate("document.documentElement.scrollWidth"), width)
        self.assertEqual(self.browser.complaints(), [])
        self.assertEqual(
            [url for url in self.browser.requests() if not url.startswith("data:")], [page.resolve().as_uri()]
        )

    def each(self, selector, expression="e.textContent"):
        return self.browser.evaluate(f"[...document.querySelectorAll(`{selector}`)].map(e => {expression})")

    def curve(self, chart, series):
        (path,) = self.each(f'[aria-label^="{chart}"] [data-series="{series}"] path', "e.getAttribute('d')")
        return [tuple(map(float, point.split())) for point in path[1:].split("L")]

    def assert_draws(self, curve, values):
        """The curve's heights must be the values, on some linear scale that rises."""
        self.assertEqual(len(curve), len(values))
        top, bottom = min(y for _, y in curve), max(y for _, y in curve)
        for (_, y), value in zip(curve, values):
            self.assertAlmostEqual(
                y, bottom - (bottom - top) * (value - min(values)) / (max(values) - min(values)), delta=0.2
            )
        self.assertGreater(bottom - top, 5)

    def test_the_page_of_the_folds_shows_the_mean_and_the_wrong_label(self):
        job = [*self.tiny_job(), "--folds=3", "--threads=1"]
        (self.folder / "colours/train/red/0.png").rename(self.folder / "colours/train/blue/wrong.png")
        folds = self.trainer_json(*job)["folds"]
        for width in (360, 1200):
            self.open(folds["page"], width)
        self.assertEqual(self.each(".tile b")[0], f"{folds['mean']:.1%}")
        self.assertIn("wrong.png", self.each("main")[0])

    def test_the_charts_and_tables_hold_the_runs_figures(self):
        job = [*self.tiny_job(), "--set", "policy=poly", "--validate-every", 2]
        self.trainer(*job, "--set", "max_batches=10")
        run = self.trainer_json(*job)
        history = rows_of((self.folder / "out/net.csv").read_text())
        for width in (360, 1200):
            self.open("out/net.html", width)
        self.assert_draws(self.curve("Learning rate", "rate"), [float(row["learning_rate"]) for row in history])
        self.assert_draws(
            self.curve("Validation accuracy", "top-1"), [float(row["top1"]) for row in history if row["top1"]]
        )
        heights = [
            y for _, y in sorted(zip((float(row["average_loss"]) for row in history), self.curve("Loss", "training")))
        ]
        self.assertEqual([y for _, y in heights], sorted((y for _, y in heights), reverse=True))
        self.assertEqual(len(self.curve("Cores", "used")), 30)
        best = self.trainer_json("eval", "net.cfg", "out/net_best.weights", "--data", "colours")
        self.assertEqual(
            self.each('[aria-label="By class"] td:nth-child(3)'), [f"{row['accuracy']:.1%}" for row in best["classes"]]
        )
        self.assertEqual(self.each(".tile b")[0], f"{best['top1']:.1%}")
        self.assertEqual(self.each(".learning"), [run["learning_verdict"]])
        self.assertEqual(self.each('[aria-label="Loss"] .axis'), ["step", "loss"])
        self.assertEqual(sum(map(int, self.each(".matrix text[style]"))), run["images"])
        self.assertEqual(self.each('[aria-label="Jobs"] td:nth-child(2)'), ["0", "10"])
        self.assertEqual(self.each(".verdict"), [run["verdict"]])

    def test_pointing_and_sorting(self):
        self.trainer(*self.tiny_job())
        self.open("out/net.html")
        self.each('[aria-label="Loss"] .plot', "e.dispatchEvent(new PointerEvent('pointermove', {clientX: 5000}))")
        self.assertRegex(self.each('[aria-label="Loss"] .tip')[0], r"^step 30training [\d.]+validation [\d.]+$")
        self.each('[aria-label="By class"] th:first-child', "[e.click(), e.click()].length")
        self.assertEqual(self.each('[aria-label="By class"] td:first-child'), ["red", "green", "blue"])

    def test_names_stay_text(self):
        write_colour_folders(self.folder / "colours", names=HOSTILE_NAMES)
        self.trainer(*self.tiny_job(), "--out", "</script><b>")
        self.open("</script><b>/net.html")
        self.assertEqual(self.each('[aria-label="By class"] td:first-child'), HOSTILE_NAMES)
        self.assertEqual(self.each("img"), [])
        self.assertIn("'</script><b>'", self.each("code")[0])
        saved = unquote(self.each("a[download]", "e.href")[0].partition(",")[2])
        self.assertEqual([row[0] for row in csv.reader(saved.splitlines())][1:], [*HOSTILE_NAMES[:2], "'=1+1"])

    def test_a_detector(self):
        make_data(self.folder, detector=True, train=16, valid=8)
        self.write("scenes.cfg", detector_cfg(20))
        self.trainer("train", "scenes.cfg", "--validate-every", 10)
        self.open("backup/scenes.html")
        self.assertEqual(len(self.curve("Validation mAP", "mAP@0.5")), 2)
        self.assertIn("AP@0.5:0.95", self.each("th"))
        self.assertEqual(len(self.curve("Precision and recall", "dark blue")), 51)
        self.assertIn("missed", self.each("figure g", "e.dataset.result"))

    def test_many_classes_and_many_images_make_small_pages(self):
        make_data(self.folder, detector=True, train=16, valid=8)
        self.write("scenes.names", "".join(f"class {label}\n" for label in range(1000)))
        self.write("scenes.data", (self.folder / "scenes.data").read_text().replace("classes=3", "classes=1000"))
        self.write("labels/valid/0.txt", "".join(f"{label} .5 .5 .2 .2\n" for label in range(1000)))
        self.write(
            "scenes.cfg", detector_cfg(2).replace("classes=3", "classes=1000").replace("16\nsize=1", "2010\nsize=1")
        )
        self.trainer("train", "scenes.cfg")
        self.open("backup/scenes.html")
        self.assertEqual(len(self.each("option")), 1000)
        noise = random.Random(1)
        for name, count in (("train", 1000), ("t10k", 50000)):
            images, labels = struct.pack(">4I", 0x803, count, 16, 16), struct.pack(">2I", 0x801, count)
            (self.folder / f"{name}-images-idx3-ubyte").write_bytes(images + noise.randbytes(256 * count))
            (self.folder / f"{name}-labels-idx1-ubyte").write_bytes(labels + noise.randbytes(count))
        (self.folder / "scenes.names").unlink()
        self.write("net.cfg", TINY_CFG.replace("output=3", "output=1000"))
        self.trainer("train", "net.cfg", "--data", ".")
        self.trainer("eval", "net.cfg", "backup/net_best.weights", "--data", ".", "--save", "backup")
        for name in ("net", "eval"):
            self.open(f"backup/{name}.html")
            self.assertEqual([len(self.each(f"figure {kind} image")) for kind in (":not(.heat) >", ".heat")], [40, 40])
        self.trainer("compare", "backup", "--out", "backup/compare.html")
        self.open("backup/compare.html")
        self.assertEqual(self.each('[aria-label="Runs"] td:first-child'), ["backup/net", "backup/scenes"])
        self.assertLess(max(page.stat().st_size for page in self.folder.glob("backup/*.html")), 3e6)

    def test_a_run_that_diverged(self):
        self.trainer(*self.tiny_job(), "--set", "learning_rate=1e30", status=1)
        self.open("out/net.html")
        self.assertEqual(self.each(".badge"), ["failed"])

    def test_a_million_steps(self):
        resume_long_history(self, 1000000, 100)
        self.assertLess((self.folder / "out/net.html").stat().st_size, 2e6)
        self.open("out/net.html")
        self.assertIn("1M", self.each('[aria-label="Loss"] text'))

    def test_bench_and_a_comparison(self):
        self.tiny_job()
        rows = self.trainer_json("bench", "net.cfg", "--threads", "1,2,8", "--steps", 20, "--layers", "--out", "out")
        self.open("out/net_bench.html", 360)
        self.assert_draws(self.curve("Images per second", "random data"), [row["images_per_second"] for row in rows])
        self.write("b.json", (self.folder / "out/net_bench.json").read_text().replace('"cpu"', '"<img src=x>"'))
        self.trainer("bench", "--compare", "out/net_bench.json", "b.json", "--out", "out")
        self.open("out/compare_bench.html")
        self.assertEqual(self.each("dt"), ["out/net_bench.json: cpu", "b.json: <img src=x>"])
