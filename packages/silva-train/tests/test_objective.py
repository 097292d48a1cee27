import math

import pytest
import torch
from torch.nn import functional

from silva_train import Objective, Target, TrainingConfig, UserError
from silva_train.engine.optimizer import learning_rate
from silva_train.metrics import monitored_metric, score

NAN = math.nan
MIXED = Objective((Target("size"), Target("colour", ("red", "green", "blue"))))


def test_the_loss_is_that_of_the_labelled_entries():
    labels = torch.tensor([[10.0, 2], [30, NAN], [NAN, 0], [NAN, -1]])
    objective = MIXED.fitted(labels)
    assert (objective.targets[0].mean, objective.targets[0].std) == (20, 10)
    assert objective.targets[1].counts == (1, 0, 1)
    output = torch.randn(4, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    loss, terms = objective.loss(output, labels, TrainingConfig())
    wanted = (output[:2, 0] - torch.tensor([-1.0, 1])).square().sum()
    wanted += functional.cross_entropy(output[[0, 2], 1:], torch.tensor([2, 0]), reduction="sum")
    assert terms == 4
    torch.testing.assert_close(loss, wanted)
    loss.backward()
    assert output.grad.isfinite().all()
    assert not output.grad[3].any()


def test_balanced_classes_weigh_the_same_in_all():
    labels, output = torch.tensor([0, 0, 0, 1]), torch.tensor([[1.0, 0]] * 4)
    objective = Objective.classification(2).fitted(labels)
    loss, terms = objective.loss(output, labels, TrainingConfig(balance_classes=True))
    torch.testing.assert_close(loss / terms, -output[0].log_softmax(0).mean())


def test_a_constant_target_is_not_divided_by_zero():
    assert Objective.regression().fitted(torch.full((7,), 0.1).double()).targets[0].std == 1


def test_regression_scores_are_in_the_users_units():
    objective = Objective((Target("a", mean=10, std=2), Target("b")))
    output, labels = torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([[13.0, 1], [8, NAN]])
    scores = score(objective, output, labels)
    assert scores["rmse_a"] == pytest.approx(math.sqrt(12.5))
    assert (scores["mae_a"], scores["mae_b"], scores["mae"]) == (3.5, 1, 2.25)


@pytest.mark.parametrize("classes", [2, 4])
def test_class_scores_match_their_definitions(classes):
    generator = torch.Generator().manual_seed(classes)
    output = torch.randn(12, classes, generator=generator).repeat(5, 1)  # with ties
    labels = torch.randint(classes, (60,), generator=generator)
    shares, right = output.double().softmax(1), (output.argmax(1) == labels).double()
    areas, recalls = [], []
    for label in range(classes):
        gaps = shares[labels == label, label, None] - shares[labels != label, label]
        areas.append(((gaps.sign() + 1) / 2).mean().item())
        recalls.append(right[labels == label].mean().item())
    assert score(Objective.classification(classes), output, labels) == pytest.approx(
        {
            "accuracy": right.mean().item(),
            "balanced_accuracy": sum(recalls) / classes,
            "roc_auc": sum(areas) / classes,
        }
    )


def test_a_row_without_a_prediction_is_a_miss():
    output = torch.tensor([[NAN, NAN], [0.0, 1]])
    assert score(Objective.classification(2), output, torch.tensor([0, 1]))["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("output", "labels", "message"),
    [
        (torch.zeros(2, 4), torch.tensor([0, 1]), r"shape \(2, 4\).*\(rows, 3\)"),
        (torch.zeros(2, 3), torch.tensor([0, 3]), "label 3, but its classes are 0 to 2"),
        (torch.zeros(2, 3), torch.eye(3)[:2], "one column per target"),
        (torch.zeros(2, 3), torch.tensor([0]), "2 rows for 1 rows of labels"),
    ],
)
def test_mismatches_are_named(output, labels, message):
    with pytest.raises(UserError, match=message):
        Objective.classification(3).loss(output, labels, TrainingConfig())


def test_the_monitored_metric():
    objectives = [Objective.classification(2), Objective.regression(), MIXED]
    assert [monitored_metric(one, "auto") for one in objectives] == ["accuracy", "rmse", "loss"]
    with pytest.raises(UserError, match="use loss, rmse, mae"):
        monitored_metric(Objective.regression(), "accuracy")


@pytest.mark.parametrize(
    ("settings", "scheduler"),
    [
        ({"schedule": "cosine"}, lambda o: torch.optim.lr_scheduler.CosineAnnealingLR(o, 24)),
        (
            {"schedule": "step", "decay_epochs": 2},
            lambda o: torch.optim.lr_scheduler.StepLR(o, 8, 0.5),
        ),
        ({"warmup_epochs": 2}, lambda o: torch.optim.lr_scheduler.LinearLR(o, 1 / 8, 1, 7)),
    ],
)
def test_schedules_match_torch(settings, scheduler):
    config = TrainingConfig(epochs=6, lr=0.1, **settings)
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    reference = scheduler(optimizer)
    for step in range(24):
        rate = learning_rate(config, step // 4, step % 4, 4, plateaus=0)
        assert rate == pytest.approx(reference.get_last_lr()[0])
        optimizer.step()
        reference.step()
