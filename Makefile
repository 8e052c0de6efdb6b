# PYTHON makes .venv, and a torch that it already has is reused. ARGS go to the command.
PYTHON ?= python3
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: certify test lint docs proto fio

certify: .venv/installed fio
	$(BIN)/infrabench certify $(ARGS)

test: .venv/installed-dev fio
	$(BIN)/pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-dev
	$(BIN)/python grafana/generate.py grafana/dashboards
	$(BIN)/python docs/make_metrics.py > docs/metrics.md

# An old generator, because its code loads on every newer protobuf. It needs Python 3.11 or 3.12.
proto:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/pip install -q grpcio-tools==1.62.3 'setuptools<80'
	build/protoc/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. \
		--grpc_python_out=. infrabench/wire/infrabench.proto

# A new environment cannot see the packages of another, so it is told where torch lies.
$(BIN)/python:
	$(PYTHON) -m venv .venv
	@$(PYTHON) -c 'import importlib.util as u, pathlib; s = u.find_spec("torch"); \
		s and print(pathlib.Path(s.origin).parents[1])' \
		> "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/reused-torch.pth"

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -c 'import torch' 2>/dev/null || $(BIN)/pip install -c constraints.txt torch
	$(BIN)/pip install -e .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -e '.[dev]'
	@# Tools that lie beside a reused torch have their commands elsewhere.
	@test -x $(BIN)/ruff -a -x $(BIN)/mypy -a -x $(BIN)/lint-imports -a -x $(BIN)/pytest || \
		$(BIN)/pip install --ignore-installed --no-deps ruff mypy import-linter pytest
	@touch $@

# Without fio the run goes on, and its storage step says what is missing.
fio:
	@command -v fio >/dev/null || { \
		echo "fio is missing; installing it with the system's package manager."; \
		if command -v apt-get >/dev/null; then \
			$(SUDO) apt-get update && $(SUDO) apt-get install -y --no-install-recommends fio; \
		elif command -v dnf >/dev/null; then $(SUDO) dnf install -y fio; \
		elif command -v zypper >/dev/null; then $(SUDO) zypper -n install fio; \
		elif command -v pacman >/dev/null; then $(SUDO) pacman -S --noconfirm fio; \
		else false; fi || echo "fio could not be installed."; }
