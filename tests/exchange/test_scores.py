"""mAP agrees with pycocotools, and the safetensors library reads and rewrites a model file."""

import contextlib
import io
import json
import random
import sys

import scenes
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import ProgramTest


def in_pixels(x, y, w, h):
    return [(x - w / 2) * scenes.WIDTH, (y - h / 2) * scenes.HEIGHT, w * scenes.WIDTH, h * scenes.HEIGHT]


class Peers(ProgramTest):
    def train(self, steps):
        scenes.make_data(self.folder, detector=True, valid=150)
        self.write("scenes.cfg", scenes.detector_cfg(steps))
        return self.trainer_json("train", "scenes.cfg")["model"]

    def write_truths(self, chance):
        """The last class is absent. Some objects become crowds, and some get a neighbour that overlaps them."""
        images, boxes = [], []
        for index in range(150):
            images.append({"id": index, "file_name": f"{index}.png", "width": scenes.WIDTH, "height": scenes.HEIGHT})
            for label, x, y, w, h in scenes.read_boxes(self.folder / f"labels/valid/{index}.txt"):
                kind = chance.random()
                own = [(in_pixels(0.5, 0.5, 0.8, 0.9), 1)] if kind < 0.2 else [(in_pixels(x, y, w, h), 0)]
                own += [(in_pixels(x, y, 0.85 * w, 0.9 * h), 0)] * (kind > 0.7)
                for box, crowd in own * (label != 2):
                    keys = {"bbox": box, "iscrowd": crowd, "area": box[2] * box[3], "id": len(boxes) + 1}
                    boxes.append({"image_id": index, "category_id": int(label), **keys})
        categories = [{"id": label, "name": name} for label, name in enumerate(scenes.NAMES)]
        whole = {"info": {}, "images": images, "annotations": boxes, "categories": categories}
        return self.write("images/valid/truths.json", json.dumps(whole))

    def test_map_with_crowds_and_an_absent_class(self):
        for steps, nms in ((120, 0.45), (500, 0.45), (500, 0.9)):
            self.setUp()
            model = self.train(steps)
            truths = self.write_truths(random.Random(steps))
            for path in (self.folder / "labels/valid").iterdir():
                path.unlink()
            ours = self.trainer_json("eval", model, "--data", truths, "--all", "--points=101", "--nms", nms)
            said = self.trainer("predict", model, "images/valid", "--thresh=0.005", "--nms", nms, "--json").stdout
            found = [
                {
                    "image_id": int(image["file"].split("/")[-1][:-4]),
                    "category_id": box["class"],
                    "bbox": in_pixels(*box["box"]),
                    "score": box["confidence"],
                }
                for image in map(json.loads, said.splitlines())
                for box in image["detections"]
            ]
            with contextlib.redirect_stdout(io.StringIO()):
                coco = COCO(str(truths))
                theirs = COCOeval(coco, coco.loadRes(found), "bbox")
                theirs.evaluate()
                theirs.accumulate()
                theirs.summarize()
            gaps = [abs(ours["map50"] - theirs.stats[1]), abs(ours["map50_95"] - theirs.stats[0])]
            print(f"mAP {ours['map50']:.4f}, gaps {gaps[0]:.1e} and {gaps[1]:.1e}", file=sys.stderr)
            self.assertLess(max(gaps), 1e-4)
            self.assertGreater(ours["map50_95"], 0.05)

    def test_a_model_that_the_library_saved_again_gives_the_same_answers(self):
        model = self.folder / self.train(120)
        with safe_open(model, "np") as file:
            tensors, metadata = load_file(model), file.metadata()
        self.assertEqual(tensors["layers.0.weight"].shape, (8, 3, 3, 3))
        save_file(tensors, self.folder / "again.safetensors", metadata)
        answers = [
            self.trainer("predict", path, "images/valid", "--json").stdout for path in (model, "again.safetensors")
        ]
        self.assertEqual(*answers)
        self.assertIn("confidence", answers[0])
