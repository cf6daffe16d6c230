"""Store the outputs of timm, lpips and DISTS-pytorch for seeded images, with seeded and with pretrained weights.

In a separate environment:  pip install torch torchvision timm lpips DISTS-pytorch && python tests/answers/make.py
"""

from collections import OrderedDict
from unittest import mock

import DISTS_pytorch
import lpips
import numpy as np
import timm
import torch
import torchvision
from inputs import ANSWERS_DIRECTORY, make_distorted_images, make_images, make_rng, make_seeded_weight


def convert_to_batch(array):
    tensor = torch.from_numpy(array)
    return tensor.permute(0, 3, 1, 2) if array.ndim == 4 else tensor[:, None].repeat(1, 3, 1, 1)


def build_backbone(name, weights):
    model = timm.create_model(f"{name}.tv_in1k", pretrained=weights == "pretrained").eval()
    if weights == "seeded":
        for key, value in model.state_dict().items():
            if value.ndim and not key.startswith(("pre_logits", "head", "fc")):
                value.copy_(torch.from_numpy(make_seeded_weight(key, tuple(value.shape))))
    return model


def embed_images(model, array, size=None):
    x = torch.stack([(image - image.min()) / (image.max() - image.min()) for image in convert_to_batch(array)])
    x = torchvision.transforms.functional.normalize(x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    if size:
        x = torch.nn.functional.interpolate(x, size, mode="bilinear", align_corners=True)
    return model.forward_features(x).mean((2, 3))


def seed_channel_weights(model, keys, file):
    """Replace the authors' learned weights, and save the replacements in their files' format."""
    state = OrderedDict((key, model.state_dict()[key]) for key in keys)
    for key, value in state.items():
        value.copy_(torch.from_numpy(make_rng(key).uniform(0, 1, tuple(value.shape))))
    torch.save(state, ANSWERS_DIRECTORY / file, _use_new_zipfile_serialization=False)


def main():
    torch.set_grad_enabled(False)
    outputs = {}
    for weights in ["seeded", "pretrained"]:
        vgg, inception = build_backbone("vgg16", weights), build_backbone("inception_v3", weights)
        with mock.patch("torchvision.models.vgg16", return_value=vgg):  # the same layers and weights, from the hub
            lpips_model, dists_model = lpips.LPIPS(net="vgg", verbose=False), DISTS_pytorch.DISTS()
        if weights == "seeded":
            seed_channel_weights(lpips_model, [f"lin{i}.model.1.weight" for i in range(5)], "seeded_lpips.pt")
            seed_channel_weights(dists_model, ["alpha", "beta"], "seeded_dists.pt")
        for kind in ["grey", "colour"]:
            pair = convert_to_batch(make_images(kind)), convert_to_batch(make_distorted_images(kind))
            outputs[f"vgg16 {weights} {kind}"] = embed_images(vgg, make_images(kind))
            outputs[f"lpips {weights} {kind}"] = lpips_model(*pair, normalize=True).flatten()
            outputs[f"dists {weights} {kind}"] = dists_model.double()(*(x.double() for x in pair))
            vgg.float()  # DISTS shares its layers, and needs float64 because it subtracts its result from 1
        for kind in ["colour", "large"]:
            outputs[f"inception_v3 {weights} {kind}"] = embed_images(inception, make_images(kind), 299)
    np.savez_compressed(
        ANSWERS_DIRECTORY / "networks.npz", **{key: value.float().numpy() for key, value in outputs.items()}
    )


if __name__ == "__main__":
    main()
