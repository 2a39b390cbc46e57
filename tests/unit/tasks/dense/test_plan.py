from dataclasses import replace

import pytest

from striate.tasks.dense.plan import Workload, plan_fixed_work, plan_timed_work
from striate.training.config import TrainConfig

WORKLOAD = Workload(
    image_count=200, views_per_pass=200, pixels_per_view=100_000, max_cached_views=10_000, seconds_per_view=0.1
)


def test_default_plan_spends_the_pixel_budget():
    plan = plan_fixed_work(TrainConfig(), WORKLOAD)
    assert (plan.cached_view_count, plan.head_epochs, plan.view_lifetime) == (1300, 4, None)


def test_default_plan_does_not_depend_on_speed():
    slow_workload = replace(WORKLOAD, seconds_per_view=10)
    assert plan_fixed_work(TrainConfig(), slow_workload) == plan_fixed_work(TrainConfig(), WORKLOAD)


def test_views_that_exceed_the_buffer_are_renewed():
    plan = plan_fixed_work(TrainConfig(epochs=40), replace(WORKLOAD, max_cached_views=500))
    assert (plan.cached_view_count, plan.head_epochs, plan.view_lifetime) == (500, 16, 4)


def test_validation_adds_under_three_percent_to_the_backbone_passes():
    plan = plan_fixed_work(TrainConfig(), WORKLOAD)
    assert 10 < plan.validation_view_count < 0.032 * plan.cached_view_count


@pytest.mark.parametrize(
    ("unfreeze", "seconds", "expected_count"), [("auto", 100, 0), ("auto", 3600, 2), ("none", 3600, 0), (3, 100, 3)]
)
def test_fine_tuning_needs_a_request_or_a_long_budget(unfreeze, seconds, expected_count):
    assert plan_timed_work(TrainConfig(unfreeze=unfreeze), WORKLOAD, seconds).unfrozen_stage_count == expected_count
