import json

import numpy as np
import torch
from torch.nn import functional

from striate.models.architectures.gan import LATENT_SIZE
from striate.models.device import Device
from striate.models.random_state import seed_torch
from striate.tasks.generation.model import GAN
from striate.tasks.generation.training_module import GANModule


def make_module():
    with seed_torch(0):
        gan = GAN(class_count=2, image_size=30, channels=3).eval()
    return GANModule(gan, None, np.zeros(4), 8, Device(torch.device("cpu"), None), ())


def test_one_backward_pass_gives_each_network_its_own_gradient():
    module = make_module()
    gan = module.network
    class_indices = torch.tensor([0, 1, 1, 0])
    real_images = 255 * torch.rand(4, 3, 30, 30, generator=torch.Generator().manual_seed(0))
    with seed_torch(1):
        module.compute_loss((real_images, class_indices)).backward()

    with seed_torch(1):
        fake_images = gan.generator(torch.randn(4, LATENT_SIZE), functional.one_hot(class_indices).float())
    real_probabilities = gan.discriminator(real_images / 127.5 - 1)[range(4), class_indices].sigmoid()
    fake_probabilities = gan.discriminator(fake_images)[range(4), class_indices].sigmoid()
    losses = {
        gan.discriminator: -real_probabilities.log().mean() - (1 - fake_probabilities).log().mean(),
        gan.generator: -fake_probabilities.log().mean(),
    }
    for network, loss in losses.items():
        parameters = list(network.parameters())
        for parameter, expected in zip(parameters, torch.autograd.grad(loss, parameters, retain_graph=True)):
            torch.testing.assert_close(parameter.grad, expected, rtol=1e-2, atol=1e-6)


def test_snapshots_survive_a_checkpoint():
    module = make_module()
    module.validate(1.5)
    resumed_module = make_module()
    resumed_module.load_state(json.loads(json.dumps(module.get_state())))
    assert resumed_module.snapshots == module.snapshots
    assert [snapshot.epoch for snapshot in resumed_module.snapshots] == [3]
