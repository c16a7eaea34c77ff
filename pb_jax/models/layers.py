"""Layers that every backbone shares."""

import math
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from pb_jax.ops.fusion import product
from pb_jax.ops.masked import NORM_EPSILON, masked_normalize
from pb_jax.shapes import Array

M = TypeVar("M", bound=nn.Module)

NORM_RATE = 0.1  # the weight of one batch in the running statistics

PENALTIES = "penalties"  # the Flax collection whose sum is added to the loss; a layer sows into it
OFFSETS = "deformation"  # the name of the modules that learn at `optimizer.offset_rate`

Initializer = Callable[..., Any]
Precision = Literal["float32", "bfloat16"]  # of features; all else stays float32


def _drawn(sample: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]) -> Initializer:
    def init(key: Array, shape: tuple[int, ...], dtype: type = jnp.float32) -> Array | np.ndarray:
        def draw(seed: Array) -> np.ndarray:
            return sample(np.random.default_rng(np.asarray(seed)), shape).astype(dtype)

        # In NumPy, because compiling a generator for each shape takes longer than a short training run.
        seed = jax.random.key_data(key)
        if not isinstance(seed, jax.core.Tracer):
            return draw(seed)
        return jax.pure_callback(draw, jax.ShapeDtypeStruct(shape, dtype), seed, vmap_method="sequential")

    return init


def uniform(fan_in: int) -> Initializer:
    """Return an initializer that is uniform within ±1/√fan_in, as in PyTorch, where the papers were tuned."""
    return _drawn(lambda rng, shape: (2 * rng.random(shape, np.float32) - 1) / math.sqrt(fan_in))


def gaussian(deviation: float) -> Initializer:
    """Return an initializer that draws from a normal distribution."""
    return _drawn(lambda rng, shape: deviation * rng.standard_normal(shape, np.float32))


def leaky_relu(x: Array) -> Array:
    """Apply KPConv's activation, whose slope below zero is 0.1."""
    return nn.leaky_relu(x, 0.1)


def at_precision(x: Array, precision: str) -> Array:
    """Cast features to `precision`, once, after the first layer. Every layer answers in the type that it is given."""
    return x.astype(jnp.bfloat16) if precision == "bfloat16" else x


def recomputed(module: type[M], enabled: bool, train_argument: int) -> type[M]:
    """Make `module` recompute its values in the backward pass, if `enabled`. `self` is argument 0."""
    return nn.remat(module, static_argnums=(train_argument,)) if enabled else module


class Linear(nn.Module):
    """A dense layer. `fan_in` is for one that is a share of a wider layer."""

    features: int
    use_bias: bool = False
    fan_in: int | None = None
    initializer: Initializer | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "*rows channels"]) -> Float[Array, "*rows outputs"]:
        init = self.initializer or uniform(self.fan_in or x.shape[-1])
        y = x.reshape(-1, x.shape[-1]) @ self.param("kernel", init, (x.shape[-1], self.features)).astype(x.dtype)
        if self.use_bias:
            y += self.param("bias", init, (self.features,))[None].astype(x.dtype)
        return y.reshape(*x.shape[:-1], self.features)


class Dense(nn.Module):
    """A dense layer whose outputs start with `gain` times the variance of its inputs, and whose bias starts at zero."""

    features: int
    gain: float = 1.0
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "*rows channels"]) -> Float[Array, "*rows outputs"]:
        kernel = self.param("kernel", gaussian(math.sqrt(self.gain / x.shape[-1])), (x.shape[-1], self.features))
        y = product(x.reshape(-1, x.shape[-1]), kernel)
        if self.use_bias:
            y += self.param("bias", lambda _: np.zeros(self.features, np.float32))[None].astype(x.dtype)
        return y.reshape(*x.shape[:-1], self.features)


class MaskedBatchNorm(nn.Module):
    """Batch norm over the rows in `mask`. Padding enters no statistic and comes out as zero."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "*rows channels"], mask: Bool[Array, "*rows"], train: bool
    ) -> Float[Array, "*rows _"]:
        shape = x.shape[-1:]
        # NumPy arrays, because JAX would compile a program to fill each shape.
        ones, zeros = np.ones(shape, np.float32), np.zeros(shape, np.float32)
        scale, bias = self.param("scale", lambda _: ones), self.param("bias", lambda _: zeros)
        mean = self.variable("batch_stats", "mean", lambda: zeros)
        variance = self.variable("batch_stats", "variance", lambda: ones)
        if not train:
            gain = jax.lax.rsqrt(variance.value + NORM_EPSILON) * scale
            gain, shift = (jnp.broadcast_to(v, x.shape) for v in (gain, bias - mean.value * gain))
            return jnp.where(mask[..., None], x * gain + shift, 0).astype(x.dtype)
        y, batch_mean, batch_variance = masked_normalize(x, mask, scale, bias)
        if self.is_mutable_collection("batch_stats") and not self.is_initializing():
            rate = NORM_RATE * mask.any()
            mean.value = mean.value + rate * (batch_mean - mean.value)
            variance.value = variance.value + rate * (batch_variance - variance.value)
        return y


class Unary(nn.Module):
    """A dense layer and batch norm."""

    features: int
    use_bias: bool = False

    @nn.compact
    def __call__(
        self, x: Float[Array, "*rows channels"], mask: Bool[Array, "*rows"], train: bool
    ) -> Float[Array, "*rows _"]:
        return MaskedBatchNorm(name="norm")(Linear(self.features, self.use_bias, name="linear")(x), mask, train)
