"""Draw the synthetic coin set, and make up some detectors' output for it.

python sample_data/make_sample.py [FOLDER]
"""

import csv
import json
import math
import random
import sys
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageEnhance, ImageFont

IMAGES, WIDTH, HEIGHT = 120, 256, 192
# Name: diameter in millimetres, colour, value in cents.
COINS = {
    "penny": (19.05, (190, 116, 66), 1),
    "nickel": (21.21, (172, 174, 168), 5),
    "dime": (17.91, (200, 203, 208), 10),
    "quarter": (24.26, (188, 191, 196), 25),
}
CATEGORY = {name: number for number, name in enumerate(COINS, 1)}
# Coins of like size or colour get confused.
TAKEN_FOR = {
    "penny": {"dime": 0.04, "nickel": 0.01},
    "nickel": {"quarter": 0.11, "dime": 0.03},
    "dime": {"nickel": 0.08, "penny": 0.04},
    "quarter": {"nickel": 0.07},
}
METHODS = {"base": 0.78, "ours": 1.0}
SURFACES = {"wood": (120, 86, 58), "felt": (44, 96, 72), "slate": (72, 80, 94)}


@dataclass
class Disc:
    """A coin, or with no name a button: not an object, but easily taken for one."""

    name: str | None
    x: float
    y: float
    radius: float

    @property
    def box(self):
        return [self.x - self.radius, self.y - self.radius, 2 * self.radius, 2 * self.radius]


def lay_out(rng):
    pixels_per_mm = rng.uniform(1.3, 2.3)
    names = rng.choices(list(COINS), [4, 2.5, 3, 2.5], k=rng.choice([0, 3, 4, 5, 6, 6, 7, 8, 9]))
    discs = []
    for name in names + [None] * rng.choice([0, 0, 1]):
        radius = (COINS[name][0] if name else 18) * pixels_per_mm / 2
        for _ in range(50):
            x, y = rng.uniform(radius, WIDTH - radius), rng.uniform(radius, HEIGHT - radius)
            if all(math.dist((x, y), (other.x, other.y)) > 0.9 * (radius + other.radius) for other in discs):
                discs.append(Disc(name, x, y, radius))
                break
    return discs


def draw(discs, surface, lighting):
    zoom = 3  # Drawn large and shrunk, for smooth edges.
    picture = Image.new("RGB", (WIDTH * zoom, HEIGHT * zoom), SURFACES[surface])
    pen = ImageDraw.Draw(picture)
    for disc in discs:
        x, y, radius = disc.x * zoom, disc.y * zoom, disc.radius * zoom
        colour = COINS[disc.name][1] if disc.name else (214, 200, 170)
        dark = tuple(int(channel * 0.62) for channel in colour)
        pen.circle((x + zoom, y + 1.5 * zoom), radius, tuple(channel // 2 for channel in SURFACES[surface]))
        pen.circle((x, y), radius, colour, dark, zoom)
        pen.circle((x, y), radius * 0.82, None, dark, 2)
        if disc.name:
            pen.text((x, y), str(COINS[disc.name][2]), dark, ImageFont.load_default(radius * 0.9), "mm")
        else:
            for side in (-1, 1):
                pen.circle((x + side * radius * 0.25, y), radius * 0.11, dark)
    return ImageEnhance.Brightness(picture.reduce(zoom)).enhance(0.55 if lighting == "dim" else 1)


def detect(rng, discs, lighting, skill):
    """Yields a name, a box and a score's logit. A `skill` of 1 is the better detector."""

    def near(disc, error):
        x, y, side, _ = disc.box
        return [value + rng.gauss(0, error * side) for value in (x, y, side, side)]

    for disc in discs:
        if disc.name is None:
            yield rng.choice(["nickel", "dime", "penny"]), near(disc, 0.04), rng.gauss(-0.5, 1.1)
            continue
        hard = lighting == "dim" and disc.radius < 16
        if rng.random() < (0.55 if hard else 0.03) / skill:
            continue
        rivals = {name: chance / skill for name, chance in TAKEN_FOR[disc.name].items()}
        name = rng.choices([*rivals, disc.name], [*rivals.values(), 1 - sum(rivals.values())])[0]
        yield name, near(disc, 0.04 / skill), rng.gauss((2.1 * skill if name == disc.name else 0.5) - hard, 1.1)
        if rng.random() < 0.3:
            yield disc.name if name != disc.name else rng.choice(list(rivals)), near(disc, 0.05), rng.gauss(-1.9, 0.9)
        if rng.random() < 0.15:
            yield name, near(disc, 0.16), rng.gauss(-1.5, 1)
    for _ in range(rng.randint(0, 3)):
        ghost = Disc(None, rng.uniform(20, WIDTH - 20), rng.uniform(20, HEIGHT - 20), rng.uniform(11, 20))
        yield rng.choice(list(COINS)), near(ghost, 0.08), rng.gauss(-2.3, 0.9)


def record(image, name, box):
    return {"image_id": image, "category_id": CATEGORY[name], "bbox": [round(value, 1) for value in box]}


def lines(records):
    return "[\n" + ",\n".join(map(json.dumps, records)) + "\n]"


def main(folder):
    rng = random.Random(7)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images, annotations, metadata = [], [], [("file_name", "lighting", "surface")]
    skills = {"predictions.json": 1.0, "predictions_baseline.json": 0.68}
    # Two methods, each trained from three seeds.
    runs = {
        f"runs/{method}/seed{seed}/predictions.json": skill for method, skill in METHODS.items() for seed in range(3)
    }
    own_rng, skills = {file: random.Random(file) for file in runs}, skills | runs
    outputs = {file: [] for file in skills}
    for image in range(1, IMAGES + 1):
        file_name = f"coins_{image:03}.jpg"
        surface, lighting = rng.choice(list(SURFACES)), rng.choice(["bright", "bright", "dim"])
        discs = lay_out(rng)
        draw(discs, surface, lighting).save(folder / "images" / file_name, quality=70, optimize=True)
        images.append({"id": image, "file_name": file_name, "width": WIDTH, "height": HEIGHT})
        metadata.append((file_name, lighting, surface))
        for disc in filter(lambda disc: disc.name, discs):
            extras = {"id": len(annotations) + 1, "area": round(math.pi * disc.radius**2, 1), "iscrowd": 0}
            annotations.append(record(image, disc.name, disc.box) | extras)
        for file, skill in skills.items():
            for name, box, logit in detect(own_rng.get(file, rng), discs, lighting, skill):
                outputs[file].append(record(image, name, box) | {"score": round(1 / (1 + math.exp(-logit)), 4)})

    categories = [{"id": number, "name": name} for name, number in CATEGORY.items()]
    (folder / "ground_truth.json").write_text(
        '{"info": {"description": "Synthetic coins, drawn by make_sample.py"},\n'
        f'"categories": {lines(categories)},\n"images": {lines(images)},\n"annotations": {lines(annotations)}}}\n'
    )
    for file, records in outputs.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_text(lines(records) + "\n")
    with (folder / "image_metadata.csv").open("w", newline="") as table:
        csv.writer(table, lineterminator="\n").writerows(metadata)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
