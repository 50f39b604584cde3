"""A study from start to finish. It sees the sites only through their totals."""

from pathlib import Path

import numpy as np

from ocufed.files import write_atomically
from ocufed.messages import Federation
from ocufed.model.file import load_model
from ocufed.requests import DeliverModel
from ocufed.settings import StudySettings
from ocufed.terminal import note
from ocufed_server.forecast.evaluation import evaluate
from ocufed_server.forecast.training import train
from ocufed_server.results.metrics import Metrics, Training
from ocufed_server.results.report import write_report
from ocufed_server.results.table import print_results

RESULT_FILES = MODEL_FILE, METRICS_FILE, REPORT_FILE = (
    "model.safetensors",
    "metrics.json",
    "report.html",
)


def run_study(federation: Federation, settings: StudySettings, folder: Path) -> Metrics:
    """Train or resume, then evaluate, write the results into `folder` and deliver the model."""
    model, progress = train(federation, settings, folder)
    content = model.to_bytes()
    write_atomically(folder / MODEL_FILE, content)

    rounds = len(progress.rounds)
    forecast = evaluate(federation, model, rounds)
    metrics = Metrics(forecast=forecast, training=Training.of(progress, model.card))
    metrics.write(folder / METRICS_FILE)
    write_report(folder / REPORT_FILE, metrics)
    federation.ask(DeliverModel(round=rounds), {"model": np.frombuffer(content, np.uint8)})
    print_results(metrics)
    note(f"Wrote {', '.join(RESULT_FILES)} into {folder}.")
    return metrics


def evaluate_model(federation: Federation, model_file: Path, out: Path) -> Metrics:
    """Score any model file on the patients that its study kept for testing."""
    model = load_model(model_file)
    metrics = Metrics(forecast=evaluate(federation, model))
    metrics.write(out)
    print_results(metrics)
    return metrics
