"""Writes bytecode_results.json: functions as each real CPython marshals them, and what they should give.

    make_bytecode_results.py PYTHON2.7 PYTHON3.5 ... PYTHON3.14

A program with the parameter x gets an array, and NumPy computes its result here. One with no parameter is run by the
Python that compiled it, since the versions differ on some.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

# Each is the oldest version that can compile it, and source that defines f.
PROGRAMS = {
    "scale": (2.7, "f = lambda x: x / 127.5 - 1."),
    "identity": (2.7, "f = lambda x: x"),
    "operators": (2.7, "f = lambda x: [-x + +x * 2 ** x - x // 0.3 % 2, (x > 0) & ~(x >= 1) | (x < -1) ^ (x != x)]"),
    "slices": (2.7, "f = lambda x: [x[:], x[0][1:], x[0][:-1], x[1][1:2], x[:, ::-1], x[..., None, 1:], x[:, -1]]"),
    "choice": (2.7, "f = lambda x, flag=False: x + 1 if flag else x * 2"),
    "choice_of_none": (2.7, "f = lambda x, a=None, b=2: (x if a is None else -x) * (b if b is not None else 7)"),
    "keywords": (2.7, "f = lambda x: np.sum(np.concatenate([x, x * x], axis=-1), 1, keepdims=True)"),
    "methods": (2.7, "f = lambda x: x.reshape(-1, 1, 3).sum(axis=1) * x.shape[-1]"),
    "closure": (2.7, "def g(a, b):\n  return lambda x, c=3, d=(1, 2): x * a + b[1] - c * d[1]\nf = g(2.5, [4, 5])"),
    "comprehension": (2.7, "f = lambda x, n=3: np.stack([x[:, i] * n for i in range(n) if i != 1], 1)"),
    "generator": (2.7, "f = lambda x: sum(x[:, i] * w for i, w in enumerate((1, 2.5, -1)))"),
    "imports": (
        2.7,
        """
def f(x):
    '''Functions in Lambda layers often import what they need.'''
    import numpy
    import numpy as other
    import numpy.linalg
    from numpy import exp, square as twice
    from numpy.linalg import norm
    return numpy.abs(x) + other.tanh(x) + exp(twice(x)) + norm(x, axis=1)[:, None]
""",
    ),
    "loops": (
        2.7,
        """
def f(x):
    total = x[:, 0] * 0
    for i in range(5):
        if i == 1:
            continue
        for j in (0, 1, 2):
            if j > i:
                break
            total += x[:, j] * i
        else:
            total -= 1
    n = 0
    while n < 10 and not n == 3:
        total *= 0.5
        n += 1
    while True:
        n -= 1
        if n is None or n < 0:
            break
    return total + n
""",
    ),
    "nested_functions": (
        2.7,
        """
def f(x, scale=2):
    offset = 1
    def inner(y, z=5, *more, **named):
        return y * scale + offset + z + len(more) + named.get('q', 0)
    offset = 3
    parts = [lambda y, k=k: y * k + x for k in range(2)]
    first = inner(x) + inner(x, 1, 2, 3, q=4) + inner(*(x, 2), **{'q': 1})
    return first + inner(x, *[1]) + inner(y=x, **{}) + parts[1](x)
""",
    ),
    "containers": (
        2.7,
        """
def f(x):
    assert len(x.shape) == 2, 'a matrix'
    if x.shape[1] in {1, 2}:
        raise ValueError('too narrow: %d' % x.shape[1])
    a, (b, c) = x, (x + 1, x + 2)
    a, b = b, a
    a, b, c = c, a, b
    items = alias = [a]
    items += [b]
    items.append(c)
    items[0] = items[0] * 2
    items[1] += 1
    table = {'u': alias[2], 'v': 2}
    table['v'] *= 3
    squares = {k: k * k for k in range(3)}
    del a
    return [items[0], items[1], table['u'] * table['v'] + squares[2]]
""",
    ),
    "long_jumps": (
        2.7,
        "def f(x):\n  for i in range(2):\n    if i:\n" + "      x = x * 0.99 + i\n" * 40 + "  return x",
    ),
    "try": (2.7, "def f(x):\n  try:\n    y = x * 2\n  except ValueError:\n    y = x\n  return y + 1"),
    "division": (
        2.7,
        "def f(a=7, b=2):\n  c = a\n  c /= b\n  return [a / b, -a / b, a / 2., c, round(a / 2. - 1), a // b]",
    ),
    "future_division": (2.7, "from __future__ import division\nf = lambda a=7, b=2: [a / b, a // b]"),
    "integers": (
        2.7,
        "f = lambda a=5, b=-3: [a % b, a << 2, b >> 1, a & b, a | b, a ^ b, ~a, 2 ** 40 // 2 ** 38, 10 ** 30 / 1e29]",
    ),
    "logic": (
        2.7,
        "f = lambda a=0, b=2: [a or b, a and b, not a, a < b <= 2, a < b > 3, b in (1, 2), b not in [2], a is not None,"
        " True, any(i > 1 for i in (a, b)), all(i for i in (a, b)), len(tuple(i for i in [a]))]",
    ),
    "recursion": (2.7, "def f():\n  def g(n):\n    return 1 if n < 2 else n * g(n - 1)\n  return g(5)"),
    "yield": (2.7, "def f():\n  def g(n):\n    for i in range(n):\n      yield i * i\n  return list(g(4))"),
    "matmul": (3.5, "f = lambda x: x @ np.ones((3, 2))"),
    "stars": (
        3.5,
        """
def f(x):
    first, *middle, last = [x, 1, 2, x + 1]
    def g(a: int, *, b: float = 2, c=3, **d) -> int:
        return a * b + c + len(d)
    return [np.reshape(first, (*x.shape, 1)), g(*[last], *[], **{'c': 1}, **{**{'e': 0}, 'b': 4}), *middle]
""",
    ),
    "bare_stars": (3.5, "f = lambda x: (*[x * 2 + 1], +x)"),
    "nonlocal": (3.5, "def f():\n  n = 1\n  def g():\n    nonlocal n\n    n *= 3\n  g()\n  g()\n  return n"),
    "walrus": (3.8, "def f(x, /):\n  return (y := x + 1) * y"),
}

# Each is the words that the error must hold, and the source.
REFUSED = {
    "global": ("the global name SCALE", "f = lambda x: x * SCALE"),
    "own_module": ("it imports layers", "def f(x):\n  from layers import add\n  return add([x, x])"),
    "system": ("it imports os", "def f(x):\n  import os\n  return os.getcwd()"),
    "unknown_function": ("tf.signal.fft is not supported", "f = lambda x: tf.signal.fft(x)"),
    "random": ("K.random_normal gives random results", "f = lambda x: x + K.random_normal(K.shape(x))"),
    "branch": ("branches on the values in a tensor", "f = lambda x: x if x[0, 0] > 0 else -x"),
    "endless_loop": ("steps", "def f(x):\n  while x is not None:\n    pass"),
    "endless_recursion": ("nests deeper", "def f(x):\n  g = lambda: g()\n  return g()"),
    "with": ("such as `with`", "def f(x):\n  with x:\n    return x"),
}

DUMP = """
import binascii, json, marshal, sys
results = []
for source in json.load(sys.stdin):
    names = {}
    exec(compile(source, 'f.py', 'exec', 0, True), names)
    f = names['f']
    results.append([binascii.hexlify(marshal.dumps(f.__code__)).decode(), f.__defaults__,
                    f.__closure__ and [cell.cell_contents for cell in f.__closure__],
                    None if 'x' in f.__code__.co_varnames[:1] else f()])
print(json.dumps(results))
"""

X = np.array([[0.5, -1.25, 2.0], [-0.75, 1.5, 0.125]])


def flat(value):
    return [v for item in value for v in flat(item)] if isinstance(value, (list, tuple)) else np.ravel(value).tolist()


def run(python, program, text=""):
    return subprocess.run([python, "-c", program], input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def cases_of(python):
    version = run(python, "import sys; print('%d.%d' % sys.version_info[:2])").strip()
    number = tuple(map(int, version.split(".")))
    sources = {n: s for n, (oldest, s) in PROGRAMS.items() if tuple(map(int, str(oldest).split("."))) <= number}
    sources.update({name: source for name, (_, source) in REFUSED.items()})
    dumps = json.loads(run(python, DUMP, json.dumps(list(sources.values()))))
    for (name, source), (code, defaults, closure, result) in zip(sources.items(), dumps):
        case = {"name": f"{name} in {version}", "code": code, "defaults": defaults, "closure": closure}
        case["takes_x"] = result is None
        if name in REFUSED:
            yield {**case, "error": REFUSED[name][0]}
            continue
        if result is None:
            names = {"np": np}
            exec(source, names)
            result = names["f"](X.copy())
        yield {**case, "values": [float(f"{v:.8g}") for v in flat(result)]}


def main():
    cases = ",\n".join(json.dumps(c, separators=(",", ":")) for python in sys.argv[1:] for c in cases_of(python))
    Path(__file__).with_name("bytecode_results.json").write_text(f'{{"x":{flat(X)},"cases":[\n{cases}]}}\n')


if __name__ == "__main__":
    main()
