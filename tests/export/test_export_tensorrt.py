"""TensorRT for RTX builds engines with no GPU, so it can show that it accepts the exports: pip install tensorrt-rtx."""

import pytest

pytestmark = pytest.mark.release
INT8 = ["--precision=int8", "--preprocess=tf", "--calibrate={root}/demo/images"]


@pytest.mark.parametrize(
    "model, flags",
    [
        ("demo/fashion.h5", []),
        ("demo/fashion.h5", ["--opset=11", "--input-layout=nchw"]),
        ("demo/fashion.h5", ["--precision=fp16"]),
        ("demo/fashion.h5", INT8),
        ("tests/python/models/keras_2.h5", []),
    ],
)
def test_tensorrt_builds_an_engine(kiln, model, flags):
    trt = pytest.importorskip("tensorrt_rtx")
    kiln("export", kiln.root / model, "-o", "out.onnx", *(flag.format(root=kiln.root) for flag in flags))
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    assert parser.parse_from_file(str(kiln.folder / "out.onnx")), parser.get_error(0)

    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM89, 0)
    port = network.get_input(0)
    profile.set_shape(port.name, *([batch, *list(port.shape)[1:]] for batch in (1, 2, 4)))
    config.add_optimization_profile(profile)
    assert builder.build_serialized_network(network, config)
