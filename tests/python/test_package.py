"""The package gives the program's answers, and behaves as Python users expect."""

import json
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from ctypes import sizeof
from pathlib import Path

import cnn_trainer as trainer
import numpy as np
import scenes
from cnn_trainer._header import STRUCTS
from PIL import Image
from program import trainer as run_program
from program import trainer_json
from support import ROOT, TINY_CFG, ProgramTest, clean_environment


def setUpModule():
    global detector, classifier, home  # noqa: PLW0603
    scratch = tempfile.TemporaryDirectory()
    unittest.addModuleCleanup(scratch.cleanup)
    home = Path(scratch.name)
    models = []
    for name, cfg in (("boxes", scenes.yolox_cfg(300)), ("classes", scenes.classifier_cfg(100))):
        (home / name).mkdir()
        scenes.make_data(home / name, detector=name == "boxes")
        (home / name / "scenes.cfg").write_text(cfg)
        models.append(trainer.train(home / name / "scenes.cfg", out=home / name / "out", threads=2, quiet=True))
    detector, classifier = models


def scene(number=1):
    return home / f"boxes/images/valid/{number}.png"


def names_in_child(number):
    return detector.predict(scene(number)).names


class Header(ProgramTest):
    def test_each_struct_is_the_compilers(self):
        checks = [f"sizeof({name}) == {sizeof(struct)}" for name, struct in STRUCTS.items()]
        for name, struct in STRUCTS.items():
            for field, kind in struct._fields_:
                checks.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
                checks.append(f"sizeof((({name} *)0)->{field}) == {sizeof(kind)}")
        source = self.write("a.c", "".join(f'_Static_assert({check}, "{check}");\n' for check in checks))
        subprocess.run(["cc", "-fsyntax-only", "-include", ROOT / "include/trainer.h", source], check=True)


class Predictions(ProgramTest):
    def assert_programs_answer(self, model, given, file):
        result, answer = model.predict(given), trainer_json("predict", model.path, file, cwd=self.folder)[0]
        if model is classifier:
            np.testing.assert_allclose(result.probabilities, answer["probabilities"], rtol=1e-6)
            self.assertEqual(result.name, answer["name"])
            return
        boxes = np.array([one["box"] for one in answer["detections"]]).reshape(-1, 2, 2)
        corners = np.hstack([boxes[:, 0] - boxes[:, 1] / 2, boxes[:, 0] + boxes[:, 1] / 2]).clip(0, 1)
        np.testing.assert_allclose(result.boxes, corners * ([result.width, result.height] * 2), atol=1e-3)
        np.testing.assert_allclose(result.confidences, [one["confidence"] for one in answer["detections"]], rtol=1e-6)
        self.assertEqual(result.names, [one["name"] for one in answer["detections"]])

    def test_every_kind_of_image_gives_the_programs_answer_for_its_file(self):
        image = Image.open(scene())
        array = np.asarray(image)
        self.assertEqual(len(detector.predict(array).names), 2)
        arrays = [
            array,
            array[::-1, ::2],
            array[..., ::-1],
            np.asfortranarray(array),
            array[..., 1],
            array[..., 0] * np.uint16(257),
        ]
        clear, turned = image.convert("RGBA"), Image.Exif()
        clear.putalpha(Image.linear_gradient("L").resize(image.size))
        turned[0x0112] = 6
        image.save(self.folder / "turned.jpg", exif=turned)
        pictures = [
            image,
            clear,
            clear.convert("LA"),
            clear.convert("P"),
            image.convert("1"),
            Image.fromarray(arrays[-1]),
        ]
        for model in (detector, classifier):
            for number, given in enumerate(arrays + pictures):
                with self.subTest(number):
                    (given if isinstance(given, Image.Image) else Image.fromarray(given)).save(self.folder / "a.png")
                    self.assert_programs_answer(model, given, "a.png")
            for given in (self.folder / "turned.jpg", str(self.folder / "turned.jpg")):
                self.assert_programs_answer(model, given, "turned.jpg")
            with Image.open(self.folder / "turned.jpg") as opened:
                self.assert_programs_answer(model, opened, "turned.jpg")

    def test_wrong_input_gets_a_clear_exception_and_the_model_goes_on(self):
        array = np.asarray(Image.open(scene()))
        for given, kind, phrase in (
            (array / 255, TypeError, "uint8"),
            (array.transpose(2, 0, 1), ValueError, "height x width x 3"),
            (array[None], ValueError, "as a list"),
            (array[:0], ValueError, "height x width"),
            (array.tolist(), TypeError, "not list"),
            (None, TypeError, "NoneType"),
            ("absent.png", trainer.Error, "absent.png: cannot open"),
            (f"{scene()}\0x", ValueError, "null"),
        ):
            self.assertRaisesRegex(kind, phrase, detector.predict, given)
        self.assertRaisesRegex(trainer.UsageError, "'tresh'.*thresh", detector.predict, array, tresh=0.5)
        self.assertRaisesRegex(ValueError, "from 0 to 1", detector.predict, array, thresh=50)
        self.assertRaisesRegex(trainer.Error, "absent", trainer.load, "absent.safetensors")
        self.assertEqual(len(detector.predict(array).names), 2)

    def test_a_list_or_a_folder_gives_a_list_and_a_flag_lasts_for_one_call(self):
        folder = detector.predict(scene().parent)
        mixed = detector.predict(
            [np.asarray(Image.open(one.file)) if i % 3 else one.file for i, one in enumerate(folder)]
        )
        self.assertEqual([one.boxes.tolist() for one in mixed], [one.boxes.tolist() for one in folder])
        self.assertEqual((len(folder), detector.predict([]), detector.predict(scene(7)).boxes.shape), (24, [], (0, 4)))
        strict = trainer.load(detector.path, thresh=1)
        counts = [
            len(model.predict(scene(), **flags).names)
            for model, flags in (
                (detector, {"thresh": 1}),
                (detector, {"thresh": None}),
                (strict, {"thresh": 0.5}),
                (strict, {}),
            )
        ]
        self.assertEqual(counts, [0, 2, 2, 0])

    def test_a_broken_image_loses_no_other_result(self):
        self.write("in/0.png", "broken")
        shutil.copy(scene(), self.folder / "in")
        with self.assertRaises(trainer.Error) as caught, self.assertWarnsRegex(trainer.TrainerWarning, "0.png"):
            detector.predict(self.folder / "in", counts=self.folder / "a.csv")
        self.assertEqual([len(one.names) for one in caught.exception.results], [2])
        self.assertIn("1.png", (self.folder / "a.csv").read_text())
        self.assertEqual(len(detector.predict(self.folder.glob("in/1.*"))), 1)

    def test_tables_and_pictures_are_the_programs(self):
        os.chdir(self.folder)
        self.addCleanup(os.chdir, ROOT)
        results = detector.predict(scene().parent, counts="counts.csv", labels="labels")
        self.assertEqual(
            Path("counts.csv").read_text(),
            run_program("predict", detector.path, scene().parent, "--counts", cwd=self.folder).stdout,
        )
        self.assertEqual((sum(results[1].counts.values()), results[1].labels), (2, "labels/1.txt"))
        for model, flags in ((detector, {}), (classifier, {"explain": True})):
            run_program(
                "predict", model.path, scene(), "--save=saved", *(f"--{flag}" for flag in flags), cwd=self.folder
            )
            result = pickle.loads(pickle.dumps(model.predict(np.asarray(Image.open(scene())), **flags)))
            result.save("own.png")
            self.assertEqual(Path("own.png").read_bytes(), Path("saved/1.png").read_bytes())
        names = [classifier.predict(Image.open(scene()), save="arrays").saved for _ in range(2)]
        self.assertEqual(names, ["arrays/image.png", "arrays/image-2.png"])
        self.assertEqual([detector.predict(scene(), save=on).saved for on in (False, True)], [None, "painted/1.png"])
        self.assertRaisesRegex(trainer.Error, "itself", detector.predict("own.png").save, "own.png")

    def test_eval_and_export_are_the_programs(self):
        score, answer = detector.eval(), trainer_json("eval", detector.path, cwd=self.folder)[0]
        np.testing.assert_allclose([score.map50, *score.interval], [answer["map50"], *answer["interval"]], rtol=1e-6)
        self.assertEqual([one.name for one in score.classes], detector.names)
        run_program("export", detector.path, "--out=a.onnx", "--with-resize", cwd=self.folder)
        written = detector.export(self.folder / "b.onnx", with_resize=True)
        self.assertEqual(Path(written).read_bytes(), (self.folder / "a.onnx").read_bytes())

    def test_threads_and_forks_get_the_same_answers(self):
        expected = [names_in_child(number) for number in range(24)]
        with ThreadPoolExecutor(4) as pool:
            self.assertEqual(list(pool.map(names_in_child, range(24))), expected)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            self.assertEqual(pool.map_async(names_in_child, range(24)).get(60), expected)
        self.assertEqual(pickle.loads(pickle.dumps(detector)).predict(scene()).names, expected[1])
        self.assertEqual([thread.name for thread in threading.enumerate()].count("trainer"), 1)


class Training(ProgramTest):
    def start(self, script):
        self.tiny_job(TINY_CFG.replace("max_batches=30", "max_batches=100000000"))
        start = "import os, signal, threading, time, cnn_trainer as trainer\n"
        start += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # A background job inherits none.
        command = [sys.executable, "-uc", start + script]
        child = subprocess.Popen(
            command,
            cwd=self.folder,
            env=clean_environment(),
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self.addCleanup(child.kill)
        return child

    def test_a_signal_saves_and_raises_and_the_same_call_resumes(self):
        step = 0
        for number, name in ((signal.SIGINT, "KeyboardInterrupt"), (signal.SIGTERM, "Stopped")):
            child = self.start("trainer.train('net.cfg', data='colours', out='out', threads=1)")
            next(line for line in child.stdout if "images/s" in line)
            child.send_signal(number)
            self.assertIn(name, child.communicate(timeout=60)[0].splitlines()[-1])
            before, step = step, json.loads((self.folder / "out/net.run.json").read_text())["step"]
            self.assertGreater(step, before)

    def test_a_fork_during_a_call_is_refused_clearly(self):
        child = self.start(
            "threading.Thread(target=lambda: trainer.train('net.cfg', data='colours'), daemon=True).start()\n"
            "while not os.path.exists('backup/net.csv'): time.sleep(0.01)\n"
            "if os.fork() == 0: trainer.load('a.safetensors')\n"
            "os.wait(); os._exit(0)"
        )
        self.assertIn("forked during a call", child.communicate(timeout=60)[0])

    def test_keywords_are_the_programs_flags(self):
        self.trainer(*self.tiny_job(), "--seed=3", "--set=hue=0", "--set=max_batches=12", "--validate-every=4")
        model = trainer.train(
            self.folder / "net.cfg",
            data=self.folder / "colours",
            out=self.folder / "own",
            seed=3,
            fresh=True,
            set={"hue": 0, "max_batches": 12},
            validate_every=4,
            quiet=True,
        )
        self.assertEqual(*((self.folder / name / "net_final.weights").read_bytes() for name in ("out", "own")))
        project = trainer.new(
            self.folder / "b.cfg", self.folder / "colours", from_=model.path, size=(32, 64), quiet=True
        )
        self.assertEqual((project.width, project.height, project.classes), (32, 64, 3))
        with self.assertWarnsRegex(trainer.TrainerWarning, "above the allocation"):
            trainer.load(model.path, threads=len(os.sched_getaffinity(0)) + 1)

    def test_the_budget_holds_beside_numpy(self):
        child = self.start(
            "import numpy; before = set(os.listdir('/proc/self/task')), dict(os.environ)\n"
            "model = trainer.train('net.cfg', data='colours', threads=1, quiet=True, set='max_batches=50')\n"
            "model.predict('colours/val')\n"
            "print(len(set(os.listdir('/proc/self/task')) - before[0]), before[1] == dict(os.environ),"
            " 'GOMP_SPINCOUNT' in os.environ)"
        )
        self.assertEqual(child.communicate(timeout=60)[0], "1 True False\n")
