import numpy as np

from striate.training.module import TrainingModule


class WeightedModule(TrainingModule):
    prepare_epoch = None
    compute_loss = None

    def __init__(self, sampling_weights):
        self.sample_count = len(sampling_weights)
        self.sampling_weights = np.array(sampling_weights)


def test_equal_weights_draw_each_sample_once():
    assert sorted(WeightedModule([0.25] * 8).draw_epoch_order(np.random.default_rng(0))) == list(range(8))


def test_samples_are_drawn_in_proportion_to_their_weights():
    order = WeightedModule([1, 1] + [0.1] * 10).draw_epoch_order(np.random.default_rng(0))
    assert np.bincount(order)[:2].tolist() == [4, 4]
