"""A convolution with its bias, addition and activation fused. conv1d and conv3d are alike."""

import amdkern
import torch
import torch.nn.functional as F

new = {"device": "cuda" if torch.cuda.is_available() else "cpu", "dtype": torch.bfloat16}
images, filters = torch.randn(2, 64, 28, 28, **new), torch.randn(64, 64, 3, 3, **new) / 24
bias = torch.randn(64, **new)

result = amdkern.conv2d(images, filters, bias, padding="same", residual=images, activation="relu")

wanted = F.relu(F.conv2d(images.float(), filters.float(), bias.float(), padding="same") + images)
print(f"relative error {(result - wanted).norm() / wanted.norm():.5f}")
