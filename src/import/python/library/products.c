// Products of matrices and tensors.
#include "import/python/library/library.h"

static PyValue *einsum(Python *python, PyValue **arguments) {
  Node **operands = library_nodes(python, arguments[1]);
  if (!operands) return NULL;
  return py_tensor(python, op_einsum(python->graph, arguments[0]->string, operands, (int)arguments[1]->count));
}

// Spells a tuple of axis numbers as an operand of an einsum.
static PyValue *letters(Python *python, PyValue **arguments) {
  const PyValue *numbers = arguments[0];
  char *text = ARENA_NEW(&python->arena, char, numbers->count + 1);
  for (size_t i = 0; text && i < numbers->count; i++) text[i] = (char)('a' + (uint64_t)numbers->items[i]->integer % 26);
  return py_string(python, text);
}

// clang-format off
const LibraryRow library_products[] = {
    {"{tf,ops,np}.einsum", "equation|subscripts: str, *operands, optimize=None", .native = einsum},
    {"_letters", "numbers: ints", .native = letters},
    // Sums over pairs of axes. The first `batch` axes pair up too, and are kept.
    {"_contract", "x: tensor, y: tensor, x_axes, y_axes, batch=0",
     "x_axes, y_axes = _axes(x, x_axes), _axes(y, y_axes);"
     "of_y = [a if a < batch else x_axes[y_axes.index(a)] if a in y_axes else x.ndim + a for a in _axes(y)];"
     "kept = [a for a in _axes(x) if a not in x_axes] + [a for a in of_y if a >= x.ndim];"
     "tf.einsum(_letters(_axes(x)) + ',' + _letters(of_y) + '->' + _letters(kept), x, y)"},

    {"{ops,np}.matmul", "x1: tensor, x2: tensor", "x1 @ x2"},
    {"tf.matmul",
     "a: tensor, b: tensor, transpose_a=False, transpose_b=False, adjoint_a=False, adjoint_b=False, a_is_sparse=False,"
     "b_is_sparse=False, output_type=None, grad_a=False, grad_b=False",
     "(tf.matrix_transpose(a) if transpose_a or adjoint_a else a)"
     " @ (tf.matrix_transpose(b) if transpose_b or adjoint_b else b)"},
    {"tf.matvec", "a, b: tensor, transpose_a=False, adjoint_a=False",
     "tf.matmul(a, b[..., None], transpose_a or adjoint_a)[..., 0]"},
    {"{K,ops,np,tensor}.dot", "x|x1|a: tensor, y|x2|b: tensor",
     "x * y if 0 in (x.ndim, y.ndim) else x @ y if y.ndim <= 2 else _contract(x, y, -1, -2)"},
    {"{tf,ops,np}.tensordot", "a|x1, b|x2, axes=2",
     "_contract(a, b, range(-axes, 0), range(axes)) if _kind(axes) == 'int' else _contract(a, b, *axes)"},
    {"{ops,np}.inner", "x1|a, x2|b", "_contract(x1, x2, -1, -1)"},
    {"{ops,np}.outer", "x1|a, x2|b", "ops.ravel(x1)[:, None] * ops.ravel(x2)"},
    {"K.batch_dot", "x: tensor, y: tensor, axes: ints=None",
     "_require(max(x.ndim, y.ndim) < 4 or not _tensorflow_1('K.batch_dot'),"
     "         'on more than three axes its meaning changed within Keras 2.2');"
     "x_axis, y_axis = (_or(axes, (-1, -1 if y.ndim == 2 else -2)) * 2)[:2];"
     "product = _contract(x, y, x_axis, y_axis, 1);"
     "product[:, None] if product.ndim == 1 else product"},
    {"layers.dot", "inputs, axes: ints=-1, *, normalize=False",
     "K.batch_dot(*[K.l2_normalize(x, axis) if normalize else x for x, axis in zip(inputs, axes * 2)], axes)"},
    {"ops.dot_product_attention",
     "query: tensor, key, value, bias=None, mask=None, scale=None, is_causal=False, flash_attention=None,"
     "!attn_logits_soft_cap=None",
     "key, value = [ops.repeat(x, query.shape[2] // x.shape[2], 2) for x in (key, value)];"
     "scores = tf.einsum('btnh,bsnh->bnts', query, key) * _or(scale, query.shape[-1] ** -0.5) + _or(bias, 0);"
     "seen = ops.logical_and(_or(mask, True), _diagonals(*scores.shape[-2:]) <= 0 if is_causal else True);"
     "tf.einsum('bnts,bsnh->btnh', ops.softmax(ops.where(seen, scores, -2.38e38)), value)"},
    {0}};
// clang-format on
