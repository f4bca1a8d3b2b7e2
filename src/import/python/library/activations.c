// Activations and normalisations.
#include "ops/activations.h"
#include "import/python/library/library.h"
#include "ops/normalization.h"

LIBRARY_OP(selu, in[0]->tensor)
LIBRARY_OP(celu, in[0]->tensor, in[1]->real)
LIBRARY_OP(softsign, in[0]->tensor)
LIBRARY_OP(mish, in[0]->tensor)
LIBRARY_OP(log_sigmoid, in[0]->tensor)
LIBRARY_OP(squareplus, in[0]->tensor, in[1]->tensor)
LIBRARY_OP(sparse_plus, in[0]->tensor)
LIBRARY_OP(tanh_shrink, in[0]->tensor)
LIBRARY_OP(soft_shrink, in[0]->tensor, in[1]->tensor)
LIBRARY_OP(hard_shrink, in[0]->tensor, in[1]->tensor)
LIBRARY_OP(threshold, in[0]->tensor, in[1]->tensor, in[2]->tensor)
LIBRARY_OP(general_relu, in[0]->tensor, in[1]->real, in[2]->real, in[3]->tensor)
LIBRARY_OP(glu, in[0]->tensor, in[1]->integer)
LIBRARY_OP(batch_norm, in[0]->tensor, (Moments){in[1]->tensor, in[2]->tensor}, in[3]->real, in[4]->tensor,
           in[5]->tensor)
LIBRARY_OP(local_response_norm, in[0]->tensor, in[1]->integer, in[2]->real, in[3]->real, in[4]->real)

static PyValue *normalize(Python *python, PyValue **arguments) {
  static Node *(*const norms[])(Graph *, Node *, uint32_t, double) = {op_normalize, op_rms_norm, op_l2_normalize};
  int which;
  uint32_t axes;
  if (library_choice(arguments[0], "layer rms l2", &which) || library_axes(arguments[1], arguments[2], &axes))
    return NULL;
  return py_tensor(python, norms[which](python->graph, arguments[1]->tensor, axes, arguments[3]->real));
}

#define INPUT "x|features"

// clang-format off
const LibraryRow library_activations[] = {
    {"{tf.nn,ops}.relu", INPUT, "_map('clamp', x, b=np.inf)"},
    {"{tf.nn,ops,activations}.relu6", INPUT, "_map('clamp', x, b=6)"},
    {"_relu", "x: real, alpha: float, threshold: float, top: tensor", .native = general_relu},
    {"{K,activations}.relu", "x, alpha|negative_slope=0.0, max_value=None, threshold=0.0",
     "_relu(x, alpha, threshold, _or(max_value, np.inf))"},
    {"{tf.nn,ops,activations}.leaky_relu", INPUT ", alpha|negative_slope=0.2", "_map('leaky_relu', x, a=alpha)"},
    {"tf.nn.crelu", "features: tensor, axis=-1", "ops.relu(tf.concat([features, -features], axis))"},
    {"tf.nn.elu", INPUT, "ops.elu(x)"},
    {"{K,ops,activations}.elu", "x, alpha=1.0", "_map('elu', x, a=alpha, b=1)"},
    {"{tf.nn,ops,activations}.selu", INPUT ": real", .native = selu},
    {"{ops,activations}.celu", "x: real, alpha: float=1.0", .native = celu},
    {"{tf,tf.nn,K,ops,activations}.sigmoid", "x", "_map('sigmoid', x)"},
    {"{tf,ops,activations}.log_sigmoid", "x: real", .native = log_sigmoid},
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
    {"{tf,tf.nn,K,ops,activations}.softsign", INPUT ": real", .native = softsign},
    {"activations.mish", "x: real", .native = mish},
    {"activations.exponential", "x", "ops.exp(x)"},
    {"{ops,activations}.hard_tanh", "x", "ops.clip(x, -1, 1)"},
    {"{ops,activations}.tanh_shrink", "x: real", .native = tanh_shrink},
    {"{ops,activations}.hard_shrink", "x: real, threshold: tensor=0.5", .native = hard_shrink},
    {"{ops,activations}.soft_shrink", "x: real, threshold: tensor=0.5", .native = soft_shrink},
    {"{ops,activations}.squareplus", "x: real, b: tensor=4", .native = squareplus},
    {"{ops,activations}.sparse_plus", "x: real", .native = sparse_plus},
    {"{ops,activations}.threshold", "x: real, threshold: tensor, default_value: tensor", .native = threshold},
    {"{ops,activations}.glu", "x: real, axis: int=-1", .native = glu},

    {"{tf,tf.nn}.softmax", "logits, axis|dim=None", "_softmax(logits, _or(axis, -1), False)"},
    {"{tf,tf.nn}.log_softmax", "logits, axis|dim=None", "_softmax(logits, _or(axis, -1), True)"},
    {"{K,ops,activations}.softmax", "x, axis=-1", "_softmax(x, _axes(x, axis), False)"},
    {"{ops,activations}.log_softmax", "x, axis=-1", "_softmax(x, _axes(x, axis), True)"},

    {"_normalize", "norm: str, x: real, axis: ints, epsilon: float", .native = normalize},
    {"{tf,tf.nn,K}.l2_normalize", "x, axis|dim=None, epsilon=1e-12", "_normalize('l2', x, _axes(x, axis), epsilon)"},
    {"ops.normalize", "x: real, axis=-1, order=2, epsilon=None",
     "x / ops.maximum(_norm(x, order, axis, True), _or(epsilon, 1e-7))"},
    {"tf.clip_by_norm", "t: real, clip_norm, axes=None",
     "t * clip_norm / ops.maximum(_norm(t, 2, axes, True), clip_norm)"},
    {"_batch_norm", "x: real, mean: tensor, variance: tensor, epsilon: float, scale: tensor, offset: tensor",
     .native = batch_norm},
    {"tf.nn.batch_normalization", "x, mean, variance, offset, scale, variance_epsilon",
     "_batch_norm(x, mean, variance, variance_epsilon, _or(scale, 1), _or(offset, 0))"},
    {"_along", "vector, x, axis",
     "vector if vector is None else ops.reshape(vector, [-1] + [1] * (K.ndim(x) - 1 - _axis(x, axis)))"},
    {"ops.batch_normalization", "x, mean, variance, axis, offset=None, scale=None, epsilon=1e-3",
     "tf.nn.batch_normalization(x, *[_along(v, x, axis) for v in (mean, variance, offset, scale)], epsilon)"},
    {"K.batch_normalization", "x, mean, var, beta, gamma, !axis=-1, epsilon=1e-3",
     "tf.nn.batch_normalization(x, mean, var, beta, gamma, epsilon)"},
    {"ops.layer_normalization", "x: real, gamma=None, beta=None, !axis=-1, epsilon=None, *, !rms_scaling=False",
     "_normalize('layer', x, -1, _or(epsilon, 1e-7)) * _or(gamma, 1) + _or(beta, 0)"},
    {"ops.rms_normalization", "x: real, scale=None, !axis=-1, epsilon=None",
     "_normalize('rms', x, -1, _or(epsilon, 1e-7)) * _or(scale, 1)"},
    {"tf.nn.{local_response_normalization,lrn}",
     "input: real, depth_radius: int=5, bias: float=1, alpha: float=1, beta: float=0.5", .native = local_response_norm},
    {"K.bias_add", "x, bias, " KERAS_FORMAT, "tf.nn.bias_add(x, bias, data_format)"},
    {"tf.nn.bias_add", "x|value: tensor, bias: tensor, data_format=None",
     "first = x.ndim > 2 and _channels_first(data_format);"
     "x + (bias if not first else _along(bias, x, 1) if bias.ndim == 1 else ops.moveaxis(bias, -1, 0))"},
    {0}};
// clang-format on
