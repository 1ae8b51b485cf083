PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# For `make llm`. Without a llama-server on the path, CONDA installs conda-forge's.
CONDA ?= micromamba
LLAMA_SERVER ?= $(or $(shell command -v llama-server),.venv-llm/llama/bin/llama-server)

COMPILED := build/compiled
files_in = $(foreach each,$(filter-out %/__pycache__,$(wildcard $1/*)),$(or $(call files_in,$(each)),$(each)))
HOT_PATH_TESTS := tests/execution tests/transports tests/e2e/test_builds.py tests/sagemaker/job \
	tests/chat tests/engine tests/hooks tests/metrics tests/wire

.PHONY: demo test test-compiled lint bench mlserver mms llm

demo: $(VENV)/.installed
	$(BIN)/asyncbench demo

# Most tests wait on a socket or a clock, so more processes than cores still pay.
# Reordered, the files with a few slow tests would come last and leave processes idle.
test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest -q -n 4 --dist loadfile --no-loadscope-reorder

# The hot path's tests again, from the compiled build's folder, so that every process imports that.
test-compiled: $(COMPILED)/.installed
	cd $(COMPILED) && PYTHONPATH=$$PWD ASYNCBENCH_BUILD=compiled $(abspath $(BIN))/python -m pytest \
		-q -n 4 --dist loadfile --no-loadscope-reorder -o pythonpath="$(COMPILED) ." \
		$(abspath $(HOT_PATH_TESTS))

$(COMPILED)/.installed: $(call files_in,asyncbench) hatch_build.py $(VENV)/.installed-dev
	rm -rf $(COMPILED)
	ASYNCBENCH_BUILD=compiled $(BIN)/python -m pip install --quiet --no-deps --target $(COMPILED) .
	touch $@

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

# One benchmark: make bench ONLY=throughput
bench: $(COMPILED)/.installed .venv-locust/.installed .venv-aiperf/tokenizer
	$(BIN)/python -m benchmarks $(ONLY)

.venv-aiperf/tokenizer: | .venv-aiperf/.installed
	.venv-aiperf/bin/hf download --quiet --local-dir $@ HuggingFaceTB/SmolLM2-135M-Instruct \
		config.json tokenizer.json tokenizer_config.json

mlserver: $(VENV)/.installed .venv-mlserver/.installed
	.venv-mlserver/bin/python examples/mlserver/serve_and_load.py \
		$(BIN)/asyncbench run examples/mlserver/spec.toml

mms: $(VENV)/.installed .venv-mms/.installed
	.venv-mms/bin/python examples/mms/serve_and_load.py \
		$(BIN)/asyncbench run examples/mms/spec.toml

llm: $(VENV)/.installed .venv-llm/smol.gguf $(LLAMA_SERVER)
	$(BIN)/python examples/llm/serve_and_load.py $(LLAMA_SERVER) .venv-llm/smol.gguf \
		$(BIN)/asyncbench run examples/llm/spec.toml

.venv-llm/smol.gguf: examples/llm/build_model.py .venv-llm/.installed
	.venv-llm/bin/python $< $@

.venv-llm/llama/bin/llama-server: | .venv-llm/.installed
	@command -v $(CONDA) >/dev/null || \
		{ echo "Put llama-server or micromamba on the path, or set CONDA=conda."; exit 1; }
	$(CONDA) create --yes --quiet --prefix ./.venv-llm/llama --override-channels \
		--channel conda-forge 'llama.cpp=*=cpu*'

# These get environments of their own, since their pins would clash with ours.
.venv-locust/.installed: PACKAGES = locust boto3
# MLServer leaves its two tracing packages unpinned, and their newest versions need not agree.
.venv-mlserver/.installed: PACKAGES = mlserver==1.7.1 mlserver-sklearn==1.7.1 \
	opentelemetry-instrumentation-fastapi==0.60b1 opentelemetry-instrumentation-grpc==0.60b1
.venv-mms/.installed: PACKAGES = multi-model-server==1.1.11 sagemaker-inference==1.10.1 scikit-learn
.venv-llm/.installed: PACKAGES = gguf huggingface_hub safetensors
.venv-aiperf/.installed: PACKAGES = aiperf==0.13.0
.venv-%/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(PACKAGES)
	touch $@

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ $(VENV)/.installed
