"""Makes TFLite files, with the converter or op by op, and runs them on LiteRT's own kernels."""

import warnings

import flatbuffers
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema

RESOLVERS = tf.lite.experimental.OpResolverType
# The reference kernels lack a few ops, which the default ones have.
BUILTIN = RESOLVERS.BUILTIN_WITHOUT_DEFAULT_DELEGATES
OP_NAMES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
TYPES = {name.lower(): number for name, number in vars(schema.TensorType).items() if name.isupper()}


def normal(*shape, seed=0):
    return np.float32(np.random.default_rng([seed, *shape]).normal(size=shape))


def convert(function, *specs, **settings):
    """`specs` are arrays or TensorSpecs, and `settings` are attributes of the converter or of its target."""
    module = function if isinstance(function, tf.Module) else tf.Module()
    specs = [tf.TensorSpec(spec.shape, spec.dtype, f"in{i}") for i, spec in enumerate(specs)]
    concrete = tf.function(lambda *inputs: function(*inputs), autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], module)
    for name, value in settings.items():
        setattr(converter.target_spec if name.startswith("supported") else converter, name, value)
    return converter.convert()


def ops_in(content):
    codes = schema.ModelT.InitFromPackedBuf(content).operatorCodes
    return {code.customCode.decode() if code.customCode else OP_NAMES[code.builtinCode] for code in codes}


class LiteRT:
    """Takes its inputs in the order of their names, since the converter shuffles them."""

    def __init__(self, content, resolver=RESOLVERS.BUILTIN_REF):
        warnings.filterwarnings("ignore", r"\s*Warning: tf.lite.Interpreter is deprecated")
        self.interpreter = tf.lite.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
        self.ports = sorted(self.interpreter.get_input_details(), key=lambda port: port["name"])
        self.inputs = [port["name"] for port in self.ports]
        self.interpreter.allocate_tensors()

    def __call__(self, *inputs):
        for port, array in zip(self.ports, inputs, strict=True):
            if tuple(port["shape"]) != array.shape:
                port["shape"] = array.shape
                self.interpreter.resize_tensor_input(port["index"], array.shape)
                self.interpreter.allocate_tensors()
        for port, array in zip(self.ports, inputs, strict=True):
            self.interpreter.set_tensor(port["index"], array)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(port["index"]) for port in self.interpreter.get_output_details()]


def save(kiln, content):
    (kiln.folder / "m.tflite").write_bytes(content)
    return "m.tflite"


def assert_like_litert(
    kiln, content, *inputs, model=None, flags=(), steps=0, atol=1e-5, resolver=RESOLVERS.BUILTIN_REF
):
    """Integers may differ by `steps`. `model` is a plan to run in place of the file."""
    litert = LiteRT(content, resolver)
    feeds = dict(zip(litert.inputs, inputs, strict=True))
    got = kiln.predict(model or save(kiln, content), feeds, "--device=cpu", *flags)
    for (name, own), want in zip(got.items(), litert(*inputs), strict=True):
        assert (own.shape, own.dtype.kind) == (want.shape, want.dtype.kind), name
        if want.dtype.kind == "f":
            np.testing.assert_allclose(own, want, rtol=1e-4, atol=atol, err_msg=name)
        else:
            np.testing.assert_allclose(np.int64(own), np.int64(want), rtol=0, atol=steps, err_msg=name)
    return got


def filled(kind, **fields):
    table = getattr(schema, kind + "T")()
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


class Builder:
    """For the files that today's converter no longer writes, or never did."""

    def __init__(self):
        self.graph = filled("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model = filled("Model", version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[filled("Buffer")])

    def buffer(self, content):
        self.model.buffers.append(filled("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, shape=(), dtype="float32", scale=None, zero=0, axis=0, name=None, **fields):
        name = f"t{len(self.graph.tensors)}" if name is None else name
        tensor = filled("Tensor", shape=list(shape), type=TYPES[str(dtype)], name=name, **fields)
        if scale is not None:
            scale = np.atleast_1d(scale).tolist()
            zero = [zero] * len(scale)
            tensor.quantization = filled("QuantizationParameters", scale=scale, zeroPoint=zero, quantizedDimension=axis)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def constant(self, array, **fields):
        return self.tensor(array.shape, array.dtype, buffer=self.buffer(array.tobytes()), **fields)

    def input(self, array, **fields):
        self.graph.inputs.append(self.tensor(array.shape, array.dtype, **fields))
        return self.graph.inputs[-1]

    def op(self, name, inputs, outputs=None, kind=None, custom=None, version=1, **options):
        """`kind` is the table of its options, less "Options". Gives its first result, which is a float by default."""
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code = filled("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127), version=version)
        code.customCode = name if number == schema.BuiltinOperator.CUSTOM else None
        outputs = [self.tensor()] if outputs is None else outputs
        operator = filled("Operator", opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=outputs)
        operator.customOptions = custom and list(custom)
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind + "Options")
            operator.builtinOptions = filled(kind + "Options", **options)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs[0] if outputs else None

    def finish(self, *outputs):
        self.graph.outputs = list(outputs)
        return packed(self.model)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
