SHELL := bash
EXTRAS ?= train,dev
# uv is installed into .uv/ on a machine that does not have it.
export PATH := $(PATH):$(CURDIR)/.uv/bin
UV := $(if $(shell command -v uv),,.uv/bin/uv)
TENSORRT := .venv/tensorrt/.ready
RUN := . .venv/bin/activate && . install/setup.bash &&
VIDEO_OPTION := $(if $(VIDEO),--video "$(VIDEO)")

.PHONY: setup demo test test-platforms test-gpu lint bench

setup: $(UV)
	tools/setup $(EXTRAS)

.uv/bin/uv:
	python3 -m venv .uv/venv && .uv/venv/bin/pip install --quiet uv
	mkdir -p .uv/bin && ln -sf ../venv/bin/uv $@

$(TENSORRT): tools/fetch-tensorrt | setup
	$(RUN) tools/fetch-tensorrt
	touch $@

demo: $(UV)
	tools/setup
	$(RUN) uw-recon demo demo

test: setup $(TENSORRT)
	$(RUN) OMP_NUM_THREADS=1 pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# Needs the package index, and Python 3.10 and 3.15, which uv finds or downloads.
test-platforms: setup
	$(RUN) pytest --numprocesses 2 -m platforms tests/platforms

# Installs nothing. It uses .venv/ if there is one, and otherwise the active Python.
test-gpu: export PATH := $(CURDIR)/.venv/bin:$(PATH)
test-gpu: export PYTHONPATH := $(CURDIR):$(CURDIR)/training:$(PYTHONPATH)
test-gpu:
	VIDEO="$(VIDEO)" python3 -m pytest -m gpu --confcutdir tests/gpu tests/gpu
	python3 benchmarks/gpu.py $(VIDEO_OPTION)

lint: setup
	$(RUN) ruff check . && ruff format --check . && mypy && lint-imports

bench: setup
	$(RUN) for name in speed topics command_line; do python benchmarks/$$name.py $(VIDEO_OPTION) || exit; done
