"""The pages, as Chromium draws them."""

import csv
import unittest
from urllib.parse import unquote

from browser import CHROMIUM, Browser
from scenes import detector_cfg, make_data
from support import ProgramTest, write_colour_folders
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
        self.assertNotRegex(
            self.browser.evaluate("document.querySelector('main').innerHTML"), "(?<!the loss is )NaN|undefined|Infinity"
        )
        self.assertLessEqual(self.browser.evaluate("document.documentElement.scrollWidth"), width)
        self.assertEqual(self.browser.complaints(), [])
        self.assertEqual([url for url in self.browser.requests() if url != "data:,"], [page.resolve().as_uri()])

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
        self.assertEqual(
            self.each('[aria-label="By class"] td:nth-child(3)'), [f"{row['accuracy']:.1%}" for row in run["classes"]]
        )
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
