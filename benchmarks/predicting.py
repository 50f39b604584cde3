"""`client predict` and `client screen`, beside a script that only reads and runs the encoder."""

import shutil
import sys
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import pydicom

from benchmarks.measuring import BIN, Command, Row, faster, in_turn, measure
from benchmarks.reading import write_copies
from ocufed.forecast.model import load_model
from ocufed.model.architecture import Architecture
from ocufed.screening.model import load_screener
from ocufed_sim.screening.images import write_images
from ocufed_sim.synthetic.course import Population
from ocufed_sim.synthetic.site import SitePlan, write_site

MANY = 1000
COLD_STARTS = 3
SCRIPT = Path(__file__).with_name("plain_script.py")
FORECAST = "forecast: {rounds: 1}"
SCREENING = "screening: {rounds: 0, increments: [[oct/normal, oct/drusen]]}"
CLASSES = {"oct/normal": 15, "oct/drusen": 15}  # patients


def predicting(folder: Path) -> Iterator[Row]:
    plan = SitePlan("sample", patients=25, population=Population(first_stage=0.7))
    model = _model_of(site := write_site(folder / "sample", plan), folder, FORECAST)
    architecture = load_model(model).metadata.architecture
    volume = pydicom.dcmread(min(site.rglob("*.dcm")))
    for count in 1, MANY:
        scans = write_copies(volume, folder / str(count), count) / "scans"
        yield from _beside_script("predict", scans, model, architecture)


def screening(folder: Path) -> Iterator[Row]:
    write_images(site := folder / "sample", CLASSES)
    model, images = _model_of(site, folder, SCREENING), folder / "images"
    images.mkdir()
    for number, image in zip(range(MANY), cycle(site.rglob("*.png"))):
        shutil.copy(image, images / f"{number}.png")
    yield from _beside_script("screen", images, model, load_screener(model).metadata.architecture)


def _model_of(site: Path, folder: Path, study: str) -> Path:
    (folder / "study.yaml").write_text(study)
    measure(BIN / "simulate", site, "--out", folder, "--config", folder / "study.yaml")
    return folder / "model.safetensors"


def _beside_script(command: str, inputs: Path, model: Path, shape: Architecture) -> Iterator[Row]:
    count = len([*inputs.iterdir()])
    client = BIN / "client", command, inputs, "--model", model, "--out", model.with_name("out.csv")
    script = sys.executable, SCRIPT, inputs, shape.encoder, str(shape.rows), str(shape.columns)
    manners = ["plain", "tuned"] if count > 1 else ["plain"]
    commands: list[Command] = [client, *((*script, manner) for manner in manners)]
    ours, *theirs = in_turn(commands, 1 if count > 1 else COLD_STARTS)
    for manner, cost in zip(manners, theirs, strict=True):
        work = f"`client {command}` on {count:,} input{'s' * (count > 1)}"
        yield faster(work, ours, f"a {manner} script", cost)
