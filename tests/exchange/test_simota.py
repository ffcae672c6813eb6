"""The loss of [yolox] and its gradients beside PyTorch's, from one step of plain SGD."""

import sys

import numpy as np
import torch
import torchvision
from PIL import Image
from support import ProgramTest
from torch.nn import functional

WIDTH, HEIGHT, CLASSES, STRIDES = 96, 64, 3, (8, 16, 32)


def cfg_text(batch):
    text = f"[net]\nwidth={WIDTH}\nheight={HEIGHT}\nchannels=3\nbatch={batch}\nmax_batches=1\nflip=0\n"
    text += "learning_rate=1\nmomentum=0\ndecay=0\n[convolutional]\nfilters=4\nactivation=linear\n"
    for stride in STRIDES:
        for filters in (5, CLASSES):
            text += f"[route]\nlayers=0\n[convolutional]\nfilters={filters}\nsize={stride}\nstride={stride}\n"
            text += "activation=linear\n"
        text += f"[route]\nlayers=-3,-1\n[yolox]\nclasses={CLASSES}\njitter=0\n"
    return text


def corners(boxes):
    return torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)


def assign(boxes, values, centres, sizes, truths, labels):
    """Gives the cells that are taken, and the truth of each."""
    near = ((truths[:, None, :2] - centres).abs() < 1.5 * sizes).all(-1)
    overlaps = torchvision.ops.box_iou(corners(truths), corners(boxes)) * near
    scores = (values[:, 5:].sigmoid() * values[:, 4:5].sigmoid()).sqrt()
    targets = functional.one_hot(labels, CLASSES).double()[:, None].expand(-1, len(scores), -1)
    costs = functional.binary_cross_entropy(scores.expand_as(targets), targets, reduction="none").sum(-1)
    costs += 1e6 * ~near - 3 * (overlaps + 1e-8).log()
    counts = overlaps.topk(10)[0].sum(1).int().clamp(min=1)
    taken = costs.argsort(1).argsort(1) < counts[:, None]
    cells = taken.any(0).nonzero()[:, 0]
    return cells, costs.masked_fill(~taken, 1e12)[:, cells].argmin(0)


def loss_of(parameters, pixels, all_truths):
    stem, levels, grids, sizes = functional.conv2d(pixels, parameters[1], parameters[0]), [], [], []
    for level, stride in enumerate(STRIDES):
        own = parameters[2 + 4 * level :]
        parts = [functional.conv2d(stem, own[i + 1], own[i], stride) for i in (0, 2)]
        levels.append(torch.cat(parts, 1).flatten(2))
        grids.append(torch.cartesian_prod(torch.arange(HEIGHT // stride), torch.arange(WIDTH // stride)).flip(1))
        sizes.append(torch.full((len(grids[-1]), 1), float(stride)))
    grid, sizes, loss, count = torch.cat(grids).double(), torch.cat(sizes).double(), 0, 0
    for values, rows in zip(torch.cat(levels, 2).transpose(1, 2), all_truths):
        boxes = torch.cat([(values[:, :2] + grid) * sizes, values[:, 2:4].exp() * sizes], 1)
        objects = torch.zeros(len(values), dtype=torch.double)
        if len(rows):
            truths, labels = rows[:, 1:] * torch.tensor([WIDTH, HEIGHT] * 2), rows[:, 0].long()
            cells, whose = assign(boxes.detach(), values.detach(), (grid + 0.5) * sizes, sizes, truths, labels)
            overlaps = torchvision.ops.box_iou(corners(boxes[cells]), corners(truths[whose])).diagonal()
            targets = functional.one_hot(labels[whose], CLASSES) * overlaps.detach()[:, None]
            loss += 5 * (1 - overlaps**2).sum()
            loss += functional.binary_cross_entropy_with_logits(values[cells, 5:], targets, reduction="sum")
            objects[cells], count = 1, count + len(cells)
        loss += functional.binary_cross_entropy_with_logits(values[:, 4], objects, reduction="sum")
    return loss / max(count, 1)


class Loss(ProgramTest):
    def check(self, seed, images):
        """Each image is given by its count of boxes, and their least and most sides in pixels."""
        random = np.random.default_rng(seed)
        pixels, all_truths = random.integers(0, 256, (len(images), HEIGHT, WIDTH, 3), np.uint8), []
        for index, (count, least, most) in enumerate(images):
            sides = random.uniform(least, most, (count, 2)) / (WIDTH, HEIGHT)
            rows = np.column_stack(
                [random.integers(0, CLASSES, count), random.uniform(sides / 2, 1 - sides / 2), sides]
            )
            self.write(f"set/{index}.txt", "".join(f"{row[0]:.0f} {' '.join(map(str, row[1:]))}\n" for row in rows))
            Image.fromarray(pixels[index]).save(self.folder / f"set/{index}.png")
            all_truths.append(torch.from_numpy(rows))
        shapes = [(4,), (4, 3, 1, 1)] + [part for s in STRIDES for n in (5, CLASSES) for part in ((n,), (n, 4, s, s))]
        arrays = [np.float32(random.normal(0, 0.7 / np.prod(shape[1:]) ** 0.5, shape)) for shape in shapes]
        start = np.concatenate([array.ravel() for array in arrays])
        (self.folder / "start.weights").write_bytes(np.int32([0, 2, 5, 0, 0]).tobytes() + start.tobytes())
        self.write("net.cfg", cfg_text(len(images)))
        self.write("net.data", "train=set\n")
        run = self.trainer_json("train", "net.cfg", "start.weights")
        ours = start - np.fromfile(self.folder / run["weights"], np.float32, offset=20)
        parameters = [torch.tensor(array, dtype=torch.double, requires_grad=True) for array in arrays]
        loss = loss_of(parameters, torch.from_numpy(pixels).permute(0, 3, 1, 2).double() / 255, all_truths)
        loss.backward()
        theirs = np.concatenate([parameter.grad.numpy().ravel() for parameter in parameters])
        gaps = abs(run["loss"] / loss.item() - 1), np.abs(ours - theirs).max() / np.abs(theirs).max()
        print(f"the loss differs by {gaps[0]:.1e}, and the gradients by {gaps[1]:.1e}", file=sys.stderr)
        self.assertLess(max(gaps), 1e-4)

    def test_ordinary_and_empty_images(self):
        self.check(1, [(3, 8, 40), (0, 1, 1), (1, 30, 60), (6, 6, 20)])

    def test_a_crowd(self):
        self.check(2, [(300, 5, 20), (40, 20, 50)])

    def test_boxes_of_one_pixel(self):
        self.check(3, [(8, 1.01, 1.2), (2, 1.01, 30)])

    def test_no_objects_at_all(self):
        self.check(4, [(0, 1, 1)] * 2)
