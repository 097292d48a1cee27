"""The entry point. It imports little until a command needs more, so that help is quick."""

from __future__ import annotations

import dataclasses
import inspect
import logging
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from silva_train.command.flags import Parser
from silva_train.config import TrainingConfig
from silva_train.engine.rank import is_first_process
from silva_train.errors import TrainingStopped, UserError, candidates
from silva_train.experiments.catalogue import experiment_names, find_experiment
from silva_train.options import build_options, option
from silva_train.registry import load_task, task_names

_HELP = """\
usage: silva train TASK [DATA] --out RUN [options]
       silva predict RUN [DATA] --out predictions.csv [options]
       silva report RUN
       silva reproduce NAME --root DIR --out RUN [--recipe RECIPE] [--seeds N] [options]

Train a SILVA equilibrium network on your own files, predict with it, and look inside it.

  train      fit a model and write a run folder; options: silva train TASK --help
  predict    add predictions to every row of new data; options: silva predict RUN --help
  report     write RUN/report.html
  reproduce  run a published experiment over several seeds; recipes: silva reproduce NAME --help

installed tasks: {tasks}
installed experiments: {experiments}"""


@dataclass(frozen=True)
class _TrainFlags:
    out: Path | None = option(None, "the run folder to write (required)")
    model: str | None = option(None, "which of the task's models to train")
    config: Path | None = option(None, "a TOML, YAML or JSON file of options; flags override it")
    resume: bool = option(False, "continue the run in --out from its last finished epoch")
    overwrite: bool = option(False, "replace the run in --out")


@dataclass(frozen=True)
class _PredictFlags:
    out: Path = option(Path("predictions.csv"), "the table to write")
    batch_size: int | None = option(None, "samples at a time (default: as in training)")
    accelerator: str = option("auto", "auto, cpu or cuda")
    overwrite: bool = option(False, "replace --out even if it does not hold predictions")


@dataclass(frozen=True)
class _ReproduceFlags:
    out: Path | None = option(None, "the folder for metrics.json and a run per seed (required)")
    root: Path | None = option(None, "the folder of data sets; it is only read")
    recipe: str = option("tuned", "which of the experiment's recipes to follow")
    seeds: int | None = option(None, "how many seeds, from 0 (default: the experiment's number)")
    resume: bool = option(False, "keep the finished seeds in --out, and continue with the rest")
    overwrite: bool = option(False, "replace the runs in --out")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``silva`` with these arguments, or the process's, and return the exit status."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    log, handler = logging.getLogger("silva_train"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    format_warning = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"silva: warning: {message}\n"
    try:
        if command == "--version":
            print("silva", version("silva-train"))
        elif command in ("-h", "--help") or (command in _COMMANDS and rest[:1] in _ASKS_FOR_HELP):
            tasks, names = (", ".join(one) or "none" for one in (task_names(), experiment_names()))
            print(_HELP.format(tasks=tasks, experiments=names))
        elif command not in _COMMANDS:
            raise UserError(f"there is no command {command!r}; {candidates(command, _COMMANDS)}")
        elif not rest or rest[0].startswith("-"):
            first = {"train": "the task", "reproduce": "the name"}.get(command, "the run folder")
            raise UserError(f"silva {command} needs {first} first; see silva --help")
        else:
            _COMMANDS[command](rest[0], rest[1:])
    except (UserError, OSError) as error:
        if is_first_process() or not isinstance(error, TrainingStopped):
            print("silva: error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        resumes = command in ("train", "reproduce")
        advice = "; add --resume to continue from the last finished epoch" * resumes
        print(f"\nsilva: interrupted{advice}", file=sys.stderr)
        return 130
    except SystemExit as finished:  # argparse ends this way after printing help
        return int(finished.code or 0)
    finally:
        log.removeHandler(handler)
        warnings.formatwarning = format_warning
    return 0


def _train(name: str, arguments: Sequence[str]) -> None:
    task = load_task(name)
    summary = (inspect.getdoc(task) or "").partition("\n")[0]
    parser = Parser(
        f"silva train {name}",
        f"{summary} Models: {', '.join(task.models)}.",
        "%(prog)s [DATA] --out RUN [options]",
    )
    parser.add_options("run", _TrainFlags)
    parser.add_options("data", task.train_options)
    parser.add_options(
        "training (the task chooses defaults to suit the data)", TrainingConfig, show_defaults=False
    )
    parser.add_model_options(task.models)
    given = parser.read(arguments)
    flags = build_options(_TrainFlags, _take(given, _TrainFlags), parser.prog)
    if flags.out is None:
        raise UserError("name the run folder to write with --out")
    if flags.model is not None:
        given["model"] = flags.model

    from silva_train.training import train

    run = train(
        name, flags.out, given, config=flags.config, resume=flags.resume, overwrite=flags.overwrite
    )
    if is_first_process():
        _print_scores(run.metrics)
        print(f"Saved in {run.path}. Look inside with: silva report {run.path}")


def _reproduce(name: str, arguments: Sequence[str]) -> None:
    experiment = find_experiment(name)
    parser = Parser(
        f"silva reproduce {experiment.name}",
        f"{experiment.about} Recipes: {', '.join(experiment.recipes)}.",
        "%(prog)s --root DIR --out RUN [options]",
    )
    parser.add_options("run", _ReproduceFlags)
    parser.add_options("changes to the recipe", TrainingConfig, show_defaults=False)
    parser.add_model_options(load_task(experiment.task).models)
    given = parser.read(arguments)
    flags = build_options(_ReproduceFlags, _take(given, _ReproduceFlags), parser.prog)
    if flags.out is None:
        raise UserError("name the folder to write with --out")

    from silva_train.experiments.running import reproduce

    summary = reproduce(name, **dataclasses.asdict(flags), options=given)
    print(f"Means of {len(summary['seeds'])} seed(s). {experiment.about}")
    _print_scores(summary)
    print(f"Every seed is in {flags.out / 'metrics.json'}")


def _print_scores(metrics: Mapping[str, Any]) -> None:
    from silva_train.metrics import overall

    for split in ("val", "test"):
        scores = overall(metrics.get(split, {})).items()
        if shown := "  ".join(f"{metric} {value:.4g}" for metric, value in scores):
            print(f"{split:<5}{shown}")


def _predict(folder: str, arguments: Sequence[str]) -> None:
    from silva_train.saved.folder import Run
    from silva_train.saved.loading import task_of
    from silva_train.saved.predict import predict

    parser = Parser(f"silva predict {folder}".replace("%", "%%"), "Predict with this run's model.")
    parser.add_options("data", task_of(Run(folder)).predict_options)
    parser.add_options("output", _PredictFlags)
    given = parser.read(arguments)
    flags = build_options(_PredictFlags, _take(given, _PredictFlags), parser.prog)
    rows, blank = predict(
        folder,
        flags.out,
        given,
        batch_size=flags.batch_size,
        accelerator=flags.accelerator,
        overwrite=flags.overwrite,
    )
    note = f"; {blank} left blank, with the reason under 'error'" if blank else ""
    print(f"Wrote {rows} rows to {flags.out}{note}")


def _report(folder: str, arguments: Sequence[str]) -> None:
    Parser("silva report RUN", "Write RUN/report.html, a self-contained page.").read(arguments)

    from silva_train.report.page import write_report

    print(f"Wrote {write_report(folder)}")


def _take(given: dict[str, object], cls: type) -> dict[str, object]:
    names = [field.name for field in dataclasses.fields(cls)]
    return {name: given.pop(name) for name in names if name in given}


_ASKS_FOR_HELP = (["-h"], ["--help"])
_COMMANDS: dict[str, Callable[[str, Sequence[str]], None]] = {
    "train": _train,
    "predict": _predict,
    "report": _report,
    "reproduce": _reproduce,
}
