# The everyday commands. CMake does the building; each target here first installs what it lacks, saying so.
#
#   make                  the libraries, build/kiln and the examples
#   make demo             build a plan, classify some images, and time it
#   make test             the C tests and the command line's tests
#   make test-sanitized   the same under AddressSanitizer and UBSan
#   make test-frameworks  the tests against TensorFlow, Keras, OpenCV and ONNX, which it downloads
#   make lint             formatting, clang-tidy, compiler warnings, ruff and mypy
#   make format           mend the formatting
#   make check-release    the slow checks
#   make check-gpu        the checks that need a real GPU
#
# Python's packages go into build/venv. Set PYTHON to use an interpreter that already has them.

BUILD ?= build
JOBS ?= $(shell nproc)
WERROR ?= OFF
SANITIZE ?=
VENV ?= $(BUILD)/venv

BUILD_PACKAGES = gcc libc6-dev cmake ninja-build pkg-config libhdf5-dev libjson-c-dev libyaml-dev libzip-dev \
                 libsnappy-dev libjpeg-dev libpng-dev libxxhash-dev zlib1g-dev libarchive13
TEST_PACKAGES = g++ libcmocka-dev
LINT_PACKAGES = clang-format clang-tidy
RELEASE_PACKAGES = gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user libsimde-dev chromium ffmpeg time \
                   clang libclang-rt-dev debootstrap

ifdef PYTHON
python_with =
else
PYTHON = $(abspath $(VENV))/bin/python
python_with = $(VENV)/$(1).installed
endif

CMAKE_FLAGS += -DKILN_WERROR=$(WERROR) -DKILN_SANITIZE=$(SANITIZE) \
               $(if $(wildcard $(BUILD)/CMakeCache.txt),,-G Ninja) \
               $(if $(shell command -v ccache),-DCMAKE_C_COMPILER_LAUNCHER=ccache)
compile = mkdir -p $(BUILD) && cd $(BUILD) && cmake $(CMAKE_FLAGS) $(1) '$(CURDIR)' >/dev/null && \
          cmake --build . -- -j$(JOBS)
pytest = KILN_BUILD=$(BUILD) '$(PYTHON)' -m pytest -m '$(1)'
again = $(MAKE) --no-print-directory

SOURCE_FOLDERS = $(wildcard bench cli examples include python src tests tools)
C_FILES = $(shell find $(SOURCE_FOLDERS) -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh' -o -name '*.cpp')
LINT_BUILD = $(if $(filter ON,$(WERROR)),$(BUILD),$(BUILD)/lint)

.PHONY: all with-tests ci-tools demo test test-sanitized test-frameworks lint format check-release check-gpu clean
.NOTPARALLEL:

all:
	@tools/need-packages $(BUILD_PACKAGES)
	@$(call compile)

with-tests:
	@tools/need-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)
	@$(call compile,-DKILN_TESTS=ON)

demo: all
	$(BUILD)/kiln build demo/fashion.h5 --preprocess tf --labels demo/labels.txt --batch 1,64 -o $(BUILD)/fashion.plan
	$(BUILD)/kiln run $(BUILD)/fashion.plan demo/images
	$(BUILD)/kiln bench $(BUILD)/fashion.plan

test: with-tests $(call python_with,test)
	cd $(BUILD) && ctest --output-on-failure -j$(JOBS)
	$(call pytest,not frameworks and not release)

test-sanitized: $(call python_with,test)
	@$(again) test BUILD=$(BUILD)/sanitized SANITIZE=address,undefined WERROR=OFF PYTHON='$(PYTHON)'

test-frameworks: with-tests $(call python_with,frameworks) $(BUILD)/packages/onnx-nodes.installed
	$(call pytest,frameworks and not release)

check-release: with-tests $(call python_with,release) $(if $(KILN_PYTORCH),,$(BUILD)/packages/pytorch.installed)
	@tools/need-packages $(RELEASE_PACKAGES)
	$(call pytest,release)

check-gpu: with-tests $(call python_with,test)
	BUILD=$(BUILD) PYTHON='$(PYTHON)' tools/check-gpu

lint: $(call python_with,lint)
	@tools/need-packages $(LINT_PACKAGES)
	@echo clang-format && clang-format --dry-run --Werror $(C_FILES)
	'$(PYTHON)' -m ruff check
	'$(PYTHON)' -m ruff format --check
	'$(PYTHON)' -m mypy
	@$(again) with-tests BUILD=$(LINT_BUILD) WERROR=ON
	'$(PYTHON)' tools/tidy.py $(LINT_BUILD) --jobs $(JOBS)

format: $(call python_with,lint)
	@tools/need-packages $(LINT_PACKAGES)
	@clang-format -i $(C_FILES)
	'$(PYTHON)' -m ruff check --select I --fix --quiet
	'$(PYTHON)' -m ruff format --quiet

# All that .ci/run needs, so that its two lanes never install at the same time.
ci-tools: $(call python_with,test) $(call python_with,lint) $(call python_with,frameworks) $(BUILD)/packages/onnx-nodes.installed
	@tools/need-packages $(BUILD_PACKAGES) $(TEST_PACKAGES) $(LINT_PACKAGES)

$(VENV)/%.installed: tools/requirements/%.txt
	@python3 -c 'import ensurepip' 2>/dev/null || tools/need-packages python3 python3-venv
	@echo "Installing the Python packages of $< into $(VENV)"
	@test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	@$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r $<
	@touch $@

# Packages that clash with TensorFlow's have folders of their own, which their tests put on the path.
$(BUILD)/packages/%.installed: tools/requirements/%.txt $(call python_with,test)
	@echo "Installing the Python packages of $< into $(BUILD)/packages/$*"
	@rm -rf $(BUILD)/packages/$*
	@'$(PYTHON)' -m pip install --quiet --disable-pip-version-check --no-warn-conflicts --target $(BUILD)/packages/$* -r $<
	@touch $@

clean:
	rm -rf $(BUILD)
