"""Networks against the papers' descriptions, and each loss term against the papers' equations, written out in numpy."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from petac_training.losses import absolute_error, cross_entropy, gradient_magnitude_distance
from petac_training.method import build_method
from petac_training.networks import dong, ma
from petac_training.optimisers import KernelMuon
from petac_training.recipe import load_recipe
from tests.support.small_training import small_recipe


def count(network, kind):
    return sum(isinstance(module, kind) for module in network.modules())


def sce(logits, label):
    probability = 1 / (1 + np.exp(-logits.astype(float)))
    return -np.log(probability if label else 1 - probability).mean()


def gmd(z, y):
    total = 0.0
    for index in np.ndindex(z.shape):
        for axis in (2, 3, 4):
            if index[axis]:
                before = (*index[:axis], index[axis] - 1, *index[axis + 1 :])
                total += (abs(z[index] - z[before]) - abs(y[index] - y[before])) ** 2
    return total / z.size


def on_arrays(network):
    return lambda *arrays: network(*map(torch.from_numpy, arrays)).detach().numpy()


def terms_of(method, **arrays):
    batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return {f"{who}/{name}": term.item() for who, terms in method.updates(batch) for name, term in terms.items()}


def noise(shape, low):
    return np.random.default_rng(0).uniform(low, 1, (2, *shape)).astype(np.float32)


def test_losses_worked_by_hand():
    image, target = torch.tensor([[0.0, 3, 1], [2, 1, 1]]).view(2, 1, 1, 1, 1, 3)
    seen = torch.ones_like(image)
    assert absolute_error(image, target, seen) == pytest.approx((2 + 2 + 0) / 3)
    assert gradient_magnitude_distance(image, target, seen) == pytest.approx(((3 - 1) ** 2 + (2 - 0) ** 2) / 3)
    seen[..., 0] = 0
    assert absolute_error(image, target, seen) == pytest.approx((2 + 0) / 2)
    assert gradient_magnitude_distance(image, target, seen) == pytest.approx((2 - 0) ** 2 / 2)
    three_to_one = torch.tensor([math.log(3)])
    assert cross_entropy(three_to_one, real=True) == pytest.approx(-math.log(0.75))
    assert cross_entropy(three_to_one, real=False) == pytest.approx(-math.log(0.25))


def test_dongs_networks():
    with torch.device("meta"):
        method = build_method(load_recipe("dong2019"))
    assert count(method, dong.Generator) == 2
    assert [count(method.network, kind) for kind in (dong.DenseBlock, dong.AttentionGate, nn.ConvTranspose3d)] == [
        9,
        3,
        2,
    ]
    block = method.network.dense[4]
    assert [layer.in_channels // 32 for layer in block.modules() if isinstance(layer, nn.Conv3d)] == [1, 2, 3, 4, 5, 6]
    assert [
        (count(discriminator, nn.Conv3d), count(discriminator, nn.MaxPool3d))
        for discriminator in method.discriminators.values()
    ] == [(3, 3)] * 2


def test_dongs_normalisation_is_the_same_in_training_and_serving():
    layer, maps = dong.InstanceNorm(3, affine=True), torch.rand(2, 3, 4, 4, 4).cumsum(0)
    nn.init.normal_(layer.weight)
    torch.testing.assert_close(layer.train()(maps), layer.eval()(maps))


def test_mas_networks_are_those_of_pix2pix():
    with torch.device("meta"):
        method = build_method(load_recipe("ma2024-suv"))
    # The reference code reports 54.414 M and 2.769 M parameters for three colours; one channel has 2 x 3 x 64 x 16 and
    # 4 x 64 x 16 fewer.
    sizes = [
        sum(weight.numel() for weight in network.parameters()) for network in (method.network, method.discriminator)
    ]
    assert sizes == pytest.approx([54_414_000 - 6144, 2_769_000 - 4096], abs=1000)
    assert ma.PatchGAN(1)(torch.zeros(1, 1, 256, 256), torch.zeros(1, 1, 256, 256)).shape == (1, 1, 30, 30)


def test_dongs_loss_terms():
    torch.manual_seed(0)
    weights = "settings={steps_without_cycle=0,adversarial=3,cycle=10,gradient=7}"
    method = build_method(small_recipe("dong2019", 1, weights))
    nac, ct = noise((1, 1, 8, 8, 8), low=-1)
    to_ct, to_nac, d_ct, d_nac = map(on_arrays, (method.network, method.inverse, *method.discriminators.values()))
    sct, snac = to_ct(nac), to_nac(ct)
    assert terms_of(method, input=nac, sct=ct, seen=np.ones_like(ct)) == pytest.approx(
        {
            "generators/adversarial": 3 * (sce(d_ct(sct), 1) + sce(d_nac(snac), 1)),
            "generators/cycle_absolute": 10 * (abs(to_nac(sct) - nac).mean() + abs(to_ct(snac) - ct).mean()),
            "generators/synthetic_absolute": abs(sct - ct).mean() + abs(snac - nac).mean(),
            "generators/cycle_gradient": 7 * 10 * (gmd(to_nac(sct), nac) + gmd(to_ct(snac), ct)),
            "generators/synthetic_gradient": 7 * (gmd(sct, ct) + gmd(snac, nac)),
            "discriminators/fake": sce(d_ct(sct), 0) + sce(d_nac(snac), 0),
            "discriminators/real": sce(d_ct(ct), 1) + sce(d_nac(nac), 1),
        },
        rel=1e-5,
    )


def test_dongs_warm_up_trains_the_cts_generator_alone_with_a_squared_error_that_fades():
    method = build_method(small_recipe("dong2019", 1, "settings.warm_up_steps=2"))
    nac, ct = noise((1, 1, 8, 8, 8), low=-1)
    sct = on_arrays(method.network)(nac)
    paired = {"generators/synthetic_absolute": abs(sct - ct).mean(), "generators/synthetic_gradient": gmd(sct, ct)}
    for weight in (20, 10):
        squared = {"generators/squared": weight * np.square(sct - ct).mean()}
        assert terms_of(method, input=nac, sct=ct, seen=np.ones_like(ct)) == pytest.approx(paired | squared, rel=1e-5)
        method.after_step(0)
    assert "generators/squared" not in terms_of(method, input=nac, sct=ct, seen=np.ones_like(ct))


def test_dongs_discriminators_wait_for_their_step():
    method = build_method(small_recipe("dong2019", 1, "settings.steps_without_adversary=1"))
    nac, ct = noise((1, 1, 8, 8, 8), low=-1)
    before = terms_of(method, input=nac, sct=ct, seen=np.ones_like(ct))
    method.after_step(0.5)
    after = terms_of(method, input=nac, sct=ct, seen=np.ones_like(ct))
    assert after.keys() - before.keys() == {"generators/adversarial", "discriminators/fake", "discriminators/real"}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
def test_muon_moves_a_kernel_as_torch_moves_its_matrix(layout):
    torch.manual_seed(0)
    kernel = nn.Parameter(torch.randn(4, 3, 3, 3, 3).contiguous(memory_format=layout))
    matrix, strides = nn.Parameter(kernel.detach().flatten(1).clone()), kernel.stride()
    ours = KernelMuon([kernel], 0.1)
    torchs = torch.optim.Muon([matrix], 0.1, 0.05, ns_steps=4, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, *kernel.shape):
        kernel.grad, matrix.grad = gradient.clone(), gradient.flatten(1).clone()
        ours.step()
        torchs.step()
    torch.testing.assert_close(kernel.flatten(1), matrix)
    assert kernel.stride() == strides


@pytest.mark.parametrize(("falling", "rates"), [("false", [1, 1, 1, 1]), ("true", [1, 1, 0.5, 0])])
def test_mas_learning_rate_falls_only_if_the_recipe_says_so(falling, rates):
    method = build_method(small_recipe("ma2024-suv", 1, f"settings.falling_rate={falling}"))
    assert [method.rate(fraction) for fraction in (0, 0.5, 0.75, 1)] == rates


def test_dongs_losses_ignore_what_is_stored_outside_the_cts_view():
    method = build_method(small_recipe("dong2019", 1, "settings.steps_without_cycle=0"))
    nac, ct = noise((1, 1, 8, 8, 8), low=-1)
    seen = np.ones_like(ct)
    seen[..., 5:] = 0
    cut_off = np.where(seen, ct, -1)
    assert terms_of(method, input=nac, sct=ct, seen=seen) == terms_of(method, input=nac, sct=cut_off, seen=seen)


def test_mas_loss_terms_and_nmse():
    torch.manual_seed(0)
    method = build_method(small_recipe("ma2024-suv", 1)).eval()
    nn.init.normal_(method.discriminator.layers[-1][-1].weight, std=3)  # or every logit would be near 0
    nac, ac = noise((2, 1, 32, 32), low=0)
    discriminator, fake = on_arrays(method.discriminator), on_arrays(method.network)(nac)
    assert terms_of(method, input=nac, pet=ac, seen=np.ones_like(ac)) == pytest.approx(
        {
            "discriminator/fake": sce(discriminator(nac, fake), 0) / 2,
            "discriminator/real": sce(discriminator(nac, ac), 1) / 2,
            "generator/adversarial": sce(discriminator(nac, fake), 1),
            "generator/l1": 10_000 * abs(fake - ac).mean(),
        },
        rel=1e-5,
    )
    error, truth = method.errors({"input": torch.from_numpy(nac), "pet": torch.from_numpy(ac)})["nmse"]
    assert (error / truth).item() == pytest.approx(((fake.clip(0, 1) - ac) ** 2).sum() / (ac**2).sum(), rel=1e-5)
