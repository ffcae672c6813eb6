"""Runs the guide's commands and its Python in order, on small made-up images, and then a notebook."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import scenes
from support import ROOT, TINY_CFG, TRAINER, ProgramTest, clean_environment, write_colour_folders

# Short runs, and a small detector in the place of the one that comes from GitHub.
CHANGES = {"--data photos/\n": "--data photos/ --epochs 4\n", "--from backup/flowers.safetensors": "--epochs 4 \\g<0>",
           "--data cells/\n": "--data cells/ --from small.cfg --epochs 60\n"}  # fmt: skip


class Guide(ProgramTest):
    def write_inputs(self):
        write_colour_folders(self.folder / "all", train=30, names=["iris", "fern", "rose"])
        for name in ("iris", "rose"):
            shutil.copytree(self.folder / "all/train" / name, self.folder / "photos" / name)
        shutil.copytree(self.folder / "all/train/fern", self.folder / "ferns")
        shutil.copytree(self.folder / "all/val/rose", self.folder / "unsorted")
        scenes.make_data(self.folder, detector=True)
        for kind in ("images", "labels"):
            shutil.copytree(self.folder / kind / "train", self.folder / "cells" / kind)
        shutil.copy(self.folder / "scenes.names", self.folder / "cells/classes.txt")
        shutil.move(self.folder / "images/valid", self.folder / "more-cells")
        for kind in ("images", "labels"):
            shutil.rmtree(self.folder / kind)
        self.write("small.cfg", scenes.yolox_cfg(1))
        for source, name in (("unsorted/0.png", "new.jpg"), ("more-cells/%d.png", "clip.mp4")):
            subprocess.run(["ffmpeg", "-v", "error", "-i", source, name], cwd=self.folder, check=True)

    def test_every_block_runs(self):
        self.write_inputs()
        text = (ROOT / "docs/guide.md").read_text()
        for old, new in CHANGES.items():
            text, count = re.subn(re.escape(old), new, text, count=1)
            self.assertEqual(count, 1, old)
        blocks = re.findall(r"```(sh|python)\n(.*?)```", text.partition("## 2.")[2], re.DOTALL)
        self.assertGreater(len(blocks), 8)
        environment = clean_environment(PATH=f"{Path(TRAINER).parent}:{os.environ['PATH']}")
        for kind, code in blocks:
            command = ["bash", "-ec", code] if kind == "sh" else [sys.executable, "-c", code]
            result = subprocess.run(
                command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False
            )
            self.assertEqual(result.returncode, 0, code + result.stdout + result.stderr)
        for name in (
            "sorted",
            "explained/new.jpg",
            "checked/eval.html",
            "more-cells/0.txt",
            "painted/clip.mp4",
            "counts.csv",
        ):
            self.assertTrue((self.folder / name).exists(), name)

    def test_a_notebook_shows_a_bar_and_a_picture(self):
        self.tiny_job(TINY_CFG)
        cells = [
            "import cnn_trainer as trainer; model = trainer.train('net.cfg', data='colours')",
            "model.predict('colours/val/red/0.png')",
        ]
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        nbclient.NotebookClient(notebook, timeout=120, resources={"metadata": {"path": self.folder}}).execute()
        training, prediction = ([one.data for one in cell.outputs if "data" in one] for cell in notebook.cells)
        self.assertEqual(
            [re.search('<progress value="30" max="30">', one["text/html"]) is not None for one in training], [True]
        )
        self.assertTrue(prediction[0]["image/jpeg"].startswith("/9j/") and "'red'" in prediction[0]["text/plain"])
