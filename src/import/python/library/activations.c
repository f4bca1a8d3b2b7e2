// Activations and normalisations.
#include "import/python/library/library.h"

#define INPUT "x|features"

// clang-format off
const LibraryRow library_activations[] = {
    {"{tf.nn,ops}.relu", INPUT, "_map('clamp', x, b=np.inf)"},
    {"{tf.nn,ops,activations}.relu6", INPUT, "_map('clamp', x, b=6)"},
    {"{K,activations}.relu", "x: real, alpha|negative_slope=0.0, max_value=None, threshold=0.0",
     "kept = lambda: ops.clip(ops.where(x > threshold, x, 0.0) if threshold else x,"
     "                        -np.inf if threshold and max_value is None else 0, _or(max_value, np.inf));"
     "kept() if not alpha else ops.leaky_relu(x, alpha) if max_value is None and not threshold"
     " else kept() - alpha * ops.relu(threshold - x)"},
    {"{tf.nn,ops,activations}.leaky_relu", INPUT ", alpha|negative_slope=0.2", "_map('leaky_relu', x, a=alpha)"},
    {"tf.nn.crelu", "features: tensor, axis=-1", "ops.relu(tf.concat([features, -features], axis))"},
    {"tf.nn.elu", INPUT, "ops.elu(x)"},
    {"{K,ops,activations}.elu", "x, alpha=1.0", "_map('elu', x, a=alpha, b=1)"},
    {"{tf.nn,ops,activations}.selu", INPUT, "_map('elu', x, a=1.6732632423543772, b=1.0507009873554805)"},
    {"{ops,activations}.celu", "x: real, alpha: float=1.0", "_map('elu', x / alpha, a=1, b=alpha) if alpha > 0 else ops.relu(x) + alpha * ops.expm1(ops.minimum(x, 0) / alpha)"},
    {"{tf,tf.nn,K,ops,activations}.sigmoid", "x", "_map('sigmoid', x)"},
    {"{tf,ops,activations}.log_sigmoid", "x: real", "-ops.softplus(-x)"},
    {"K.hard_sigmoid", "x", "_map('hard_sigmoid', x, a=0.2, b=0.5)"},
    {"ops.hard_sigmoid", "x", "_map('hard_sigmoid', x, a=1 / 6, b=0.5)"},
    {"activations.hard_sigmoid", "x", "ops.hard_sigmoid(x) if _keras_3 else K.hard_sigmoid(x)"},
    {"{ops,activations}.sparse_sigmoid", "x", "_map('hard_sigmoid', x, a=0.5, b=0.5)"},
    {"ops.{silu,swish} activations.{silu,swish}", "x", "_map('swish', x)"},
    {"tf.nn.{silu,swish}", "features: real, beta: float=1.0",
     "ops.silu(features) if beta == 1 else features * ops.sigmoid(beta * features)"},
    {"ops.{hard_silu,hard_swish} activations.{hard_silu,hard_swish}", "x", "_map('hard_swish', x)"},
    {"{tf.nn,activations}.gelu", INPUT ", approximate=False", "_map('gelu_tanh' if approximate else 'gelu', x)"},
    {"ops.gelu", "x, approximate=True", "tf.nn.gelu(x, approximate)"},
    {"{tf,tf.nn,K,ops,activations}.softplus", INPUT, "_map('softplus', x)"},
    {"{tf,tf.nn,K,ops,activations}.softsign", INPUT ": real", "x / (1 + ops.abs(x))"},
    {"activations.mish", "x: real", "x * ops.tanh(ops.softplus(x))"},
    {"activations.exponential", "x", "ops.exp(x)"},
    {"{ops,activations}.hard_tanh", "x", "ops.clip(x, -1, 1)"},
    {"{ops,activations}.tanh_shrink", "x: real", "x - ops.tanh(x)"},
    {"{ops,activations}.hard_shrink", "x: real, threshold=0.5", "ops.where(ops.abs(x) > threshold, x, 0.0)"},
    {"{ops,activations}.soft_shrink", "x: real, threshold=0.5", "x - ops.clip(x, -threshold, threshold)"},
    {"{ops,activations}.squareplus", "x: real, b=4", "(x + ops.sqrt(x * x + b)) / 2"},
    {"{ops,activations}.sparse_plus", "x: real", "ops.where(x < 1, ops.square(ops.relu(x + 1)) / 4, x)"},
    {"{ops,activations}.threshold", "x: real, threshold, default_value", "ops.where(x > threshold, x, default_value)"},
    {"{ops,activations}.glu", "x, axis=-1", "a, b = ops.split(x, 2, axis); a * ops.sigmoid(b)"},

    {"{tf,tf.nn}.softmax", "logits, axis|dim=None", "_softmax(logits, _or(axis, -1), False)"},
    {"{tf,tf.nn}.log_softmax", "logits, axis|dim=None", "_softmax(logits, _or(axis, -1), True)"},
    {"{K,ops,activations}.softmax", "x, axis=-1", "_softmax(x, _axes(x, axis), False)"},
    {"{ops,activations}.log_softmax", "x, axis=-1", "_softmax(x, _axes(x, axis), True)"},

    {"{tf,tf.nn,K}.l2_normalize", "x: real, axis|dim=None, epsilon=1e-12",
     "x * ops.rsqrt(ops.maximum(ops.sum(x * x, axis, True), epsilon))"},
    {"ops.normalize", "x: real, axis=-1, order=2, epsilon=None",
     "x / ops.maximum(_norm(x, order, axis, True), _or(epsilon, 1e-7))"},
    {"tf.clip_by_norm", "t: real, clip_norm, axes=None",
     "t * clip_norm / ops.maximum(_norm(t, 2, axes, True), clip_norm)"},
    {"tf.nn.batch_normalization", "x: real, mean, variance, offset, scale, variance_epsilon",
     "factor = ops.rsqrt(ops.add(variance, variance_epsilon)) * _or(scale, 1);"
     "x * factor + (_or(offset, 0) - factor * mean)"},
    {"_along", "vector, x, axis",
     "vector if vector is None else ops.reshape(vector, [-1] + [1] * (K.ndim(x) - 1 - _axis(x, axis)))"},
    {"ops.batch_normalization", "x, mean, variance, axis, offset=None, scale=None, epsilon=1e-3",
     "tf.nn.batch_normalization(x, *[_along(v, x, axis) for v in (mean, variance, offset, scale)], epsilon)"},
    {"K.batch_normalization", "x, mean, var, beta, gamma, !axis=-1, epsilon=1e-3",
     "tf.nn.batch_normalization(x, mean, var, beta, gamma, epsilon)"},
    {"ops.layer_normalization", "x: real, gamma=None, beta=None, !axis=-1, epsilon=None, *, !rms_scaling=False",
     "_normalize(x, -1, _or(epsilon, 1e-7)) * _or(gamma, 1) + _or(beta, 0)"},
    {"ops.rms_normalization", "x: real, scale=None, !axis=-1, epsilon=None",
     "x * ops.rsqrt(ops.mean(x * x, -1, True) + _or(epsilon, 1e-7)) * _or(scale, 1)"},
    {"tf.nn.{local_response_normalization,lrn}", "input: real, depth_radius: int=5, bias=1, alpha=1, beta=0.5",
     "near = _real(np.abs(_diagonals(input.shape[-1], None)) <= depth_radius);"
     "input * (bias + alpha * (input * input @ near)) ** -beta"},
    {"K.bias_add", "x, bias, " KERAS_FORMAT, "tf.nn.bias_add(x, bias, data_format)"},
    {"tf.nn.bias_add", "x|value: tensor, bias: tensor, data_format=None",
     "first = x.ndim > 2 and _channels_first(data_format);"
     "x + (bias if not first else _along(bias, x, 1) if bias.ndim == 1 else ops.moveaxis(bias, -1, 0))"},
    {0}};
// clang-format on
