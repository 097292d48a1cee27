"""The engine, through the Python interface for a user's own model and loaders."""

import copy
import math
from types import SimpleNamespace

import pytest
import torch
from lightning.fabric.loggers import CSVLogger
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from silva_train import Objective, TrainingConfig, UserError, fit, load

X = torch.randn(24, 2, generator=torch.Generator().manual_seed(0))
Y = X[:, 0] - X[:, 1]
GOOD = (X, Y)
NO_FIXED_POINT = (torch.cat([X[:-1], torch.tensor([[1000.0, 0]])]), Y)
NOT_FINITE = (torch.cat([X[:-1], torch.tensor([[math.nan, 0]])]), Y)


@pytest.fixture
def network():
    from toy_task import PlainNetwork

    def build(**options):
        torch.manual_seed(0)
        return PlainNetwork(2, 1, **options)

    return build


@pytest.fixture
def run(tmp_path):
    def go(model, train, val=(GOOD,), test=None, *, name="run", more=None, **settings):
        config = TrainingConfig(**{"epochs": 1, "lr": 0.05, **settings})
        objective, out = Objective.regression(), tmp_path / name
        return fit(
            model, train, val, test, objective=objective, out=out, config=config, **more or {}
        )

    return go


def assert_same_weights(one, other, **tolerance):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), **tolerance)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("adam", torch.optim.Adam),
        ("adamw", torch.optim.AdamW),
        ("sgd", lambda *a, **k: torch.optim.SGD(*a, momentum=0.9, nesterov=True, **k)),
    ],
)
def test_an_epoch_equals_a_loop_written_by_hand(run, network, name, make):
    model, by_hand = network(max_iter=5), network(max_iter=5)
    batches = [(X[:10], Y[:10]), (X[10:], Y[10:])]
    run(model, batches, optimizer=name, weight_decay=0.1, clip_norm=0.3)
    optimizer = make(by_hand.parameters(), lr=0.05, weight_decay=0.1)
    for x, y in batches:
        optimizer.zero_grad()
        functional.mse_loss(by_hand(x)[:, 0], y).backward()
        nn.utils.clip_grad_norm_(by_hand.parameters(), 0.3)
        optimizer.step()
    assert_same_weights(model, by_hand)


def test_the_best_epoch_is_kept_and_patience_ends_the_run(run, network):
    model = network(max_iter=5)
    result = run(
        model, [GOOD], [(X, -Y)], epochs=50, patience=5, schedule="plateau", decay_epochs=2
    )
    scores = [record["val_rmse"] for record in result.history]
    best = scores.index(min(scores)) + 1
    assert (result.metrics["best_epoch"], len(scores)) == (best, best + 5)
    assert (model(X)[:, 0] + Y).square().mean().sqrt().item() == pytest.approx(min(scores))
    assert [record["lr"] for record in result.history[best:]] == [0.05, 0.05, 0.025, 0.025, 0.0125]


def test_the_moving_average_is_what_is_saved(run, network):
    seen = []
    watcher = SimpleNamespace(on_epoch_end=lambda record, model: seen.append(copy.deepcopy(model)))
    model = network(max_iter=5)
    mean = model.head[1].weight.detach().clone()
    run(model, [GOOD], epochs=3, average_decay=0.2, more={"callbacks": [watcher]})
    for decay, then in zip([1 / 10, 2 / 11, 0.2], seen, strict=True):
        mean = decay * mean + (1 - decay) * then.head[1].weight
    torch.testing.assert_close(model.head[1].weight, mean)


def test_loading_fills_a_users_model_with_weights_and_solver_settings(run, network):
    model = network(max_iter=3, solver="anderson")
    result = run(model, [GOOD])
    with pytest.warns(UserWarning, match="max_iter"):
        loaded = load(result, model=network())
    assert (loaded.layer.config, loaded.training) == (model.layer.config, False)
    assert torch.equal(loaded(X), model(X))
    with pytest.raises(UserError, match=r"your own PlainNetwork.*model="):
        load(result)
    with pytest.raises(UserError, match="does not fit the model"):
        load(result, model=nn.Linear(2, 1))


@pytest.mark.parametrize(
    ("bad", "options"),
    [
        (NO_FIXED_POINT, {"backward_mode": "implicit", "max_iter": 30}),
        (NOT_FINITE, {"max_iter": 5}),
    ],
)
def test_a_bad_step_is_skipped_and_counted(run, network, bad, options):
    model, clean = network(**options), network(**options)
    result = run(model, [GOOD, bad, GOOD])
    run(clean, [GOOD, GOOD], name="clean")
    assert_same_weights(model, clean, rtol=0, atol=0)
    assert result.metrics["skipped_steps"] == result.history[0]["skipped"] == 1


def test_a_skipped_step_leaves_running_statistics_alone(run):
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
    run(model, [NOT_FINITE, GOOD])
    torch.testing.assert_close(model[0].running_mean, 0.1 * X.mean(0))


def test_a_gradient_that_is_not_finite_is_skipped(run):
    model = nn.Linear(2, 1, bias=False)
    more = {"forward": lambda model, x: model(x).abs().sqrt()}
    result = run(model, [(0 * X, Y), GOOD], more=more)
    assert result.metrics["skipped_steps"] == 1
    assert model.weight.isfinite().all()


def test_a_run_of_skipped_steps_stops_with_the_remedy(run, network, tmp_path):
    model = network(backward_mode="implicit", max_iter=30)
    with pytest.raises(UserError, match=r"3 skipped steps in a row.*did not converge.*contraction"):
        run(model, [NO_FIXED_POINT], epochs=9, max_skipped=3)
    with pytest.raises(UserError, match=r"every step was skipped.*did not converge"):
        run(model, [NO_FIXED_POINT], epochs=2)
    assert not list((tmp_path / "run").iterdir())


def test_a_model_may_ask_to_carry_on_without_converging(run, network):
    model = network(backward_mode="jfb", max_iter=30, on_unconverged="ignore")
    assert run(model, [NO_FIXED_POINT]).metrics["skipped_steps"] == 0


def test_solves_are_logged_and_failed_rows_are_counted(run, network, read_csv, tmp_path):
    model = network(backward_mode="implicit", max_iter=30)
    logger = CSVLogger(tmp_path, "log", version=0)
    result = run(model, [GOOD], test=[NO_FIXED_POINT], more={"loggers": [logger]})
    (record,) = result.history
    assert 2 < record["train_solver_steps"] < 30
    assert 1 < record["train_adjoint_steps"] < 30
    assert record["train_converged"] == record["val_converged"] == 1
    assert record["val_residual"] < 1e-5
    assert result.metrics["test"]["failed"] == 1
    (logged,) = read_csv(tmp_path / "log/version_0/metrics.csv")
    assert float(logged["val_rmse"]) == pytest.approx(record["val_rmse"])
    rows = read_csv(result.path / "test_predictions.csv")
    assert [bool(row["prediction"]) for row in rows] == [True] * 23 + [False]


def test_an_own_loss_forward_and_batch_type(run):
    model = nn.Linear(2, 1)
    batch = SimpleNamespace(x=X, y=Y)
    more = {
        "forward": lambda m, batch: m(batch.x)[:, 0],
        "loss": lambda out, y: (out - y).abs().mean(),
    }
    result = run(model, [batch], [batch], more=more)
    assert result.metrics["val"]["loss"] == pytest.approx(result.metrics["val"]["mae"])


def test_a_frozen_part_stays_in_eval_mode(run):
    model = nn.Sequential(nn.BatchNorm1d(2).eval(), nn.Linear(2, 1))
    run(model, [GOOD], epochs=2)
    assert not model[0].running_mean.any()


def test_precision(run, network):
    models = {name: network(max_iter=5) for name in ("32", "64", "bf16")}
    scores = {
        name: run(model, [GOOD], name=name, precision=name, epochs=3).metrics["val"]["rmse"]
        for name, model in models.items()
    }
    assert models["64"].head[1].weight.dtype == torch.float64
    assert models["bf16"].head[1].weight.dtype == torch.float32
    assert len(set(scores.values())) == 3
    assert scores["64"] == pytest.approx(scores["32"], rel=1e-4)
    assert scores["bf16"] == pytest.approx(scores["32"], rel=0.05)


class Interrupt:
    def on_epoch_end(self, record, model):
        if record["epoch"] == 2:
            raise KeyboardInterrupt


def test_a_loader_with_its_own_generator_resumes_exactly(run, network):
    def loader():
        generator = torch.Generator().manual_seed(5)
        return DataLoader(TensorDataset(X, Y), batch_size=5, shuffle=True, generator=generator)

    whole, resumed = network(max_iter=4, dropout=0.3), network(max_iter=4, dropout=0.3)
    run(whole, loader(), name="whole", epochs=4)
    with pytest.raises(KeyboardInterrupt):
        run(network(max_iter=4, dropout=0.3), loader(), epochs=4, more={"callbacks": [Interrupt()]})
    run(resumed, loader(), epochs=4, more={"resume": True})
    assert_same_weights(resumed, whole, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("train", "settings", "message"),
    [
        (iter([GOOD]), {}, "has no len"),
        ([], {}, "is empty"),
        ([X], {}, r"pair \(inputs, labels\)"),
        ([GOOD], {"batch_size": 4}, "--batch-size would have no effect"),
        ([GOOD], {"label_smoothing": 0.1}, "no target is a class"),
        ([GOOD], {"decay_epochs": 3}, "the schedule is constant"),
        ([GOOD], {"num_nodes": 2}, "MASTER_ADDR"),
    ],
)
def test_misuse_is_named(run, train, settings, message):
    with pytest.raises(UserError, match=message):
        run(nn.Linear(2, 1), train, **settings)
