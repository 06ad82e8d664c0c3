PYTHON ?= python$(shell cat .python-version)
VENV := .venv
BIN := $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
HOST ?= 127.0.0.1
PORT ?= 8000
SPEECH ?= ../shared/speech
CORPUS := $(addprefix $(SPEECH)/,crema-d emodb)
USERS := $(CORPUS) $(addprefix $(SPEECH)/,ravdess nemo)

.PHONY: run install test test-postgres lint evaluate corpus bench bench-accuracy

run: export TONEFIT_DATA_DIR ?= .tonefit
run: $(VENV)/.serve
	$(BIN)/tonefit serve --host $(HOST) --port $(PORT) --link

install: $(VENV)/.dev node_modules/.installed

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-postgres: $(VENV)/.dev
	$(BIN)/pytest --postgres

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

evaluate: $(VENV)/.evaluate
	$(BIN)/tonefit evaluate $(USERS) --corpus $(CORPUS) $(ARGS)

corpus: $(VENV)/.serve
	$(BIN)/tonefit corpus build $(CORPUS) --output app/tonefit/data/corpus.npz

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(SPEECH) $(ARGS)

bench-accuracy: $(VENV)/.dev
	$(BIN)/python -m benchmarks.call_accuracy $(SPEECH)
	$(BIN)/python -m benchmarks.corpus_import_accuracy $(SPEECH)

$(VENV)/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $(VENV)

$(VENV)/.serve: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(INSTALL) .
	touch $@

$(VENV)/.evaluate: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(INSTALL) ".[evaluate]"
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(INSTALL) ".[evaluate]" --group $*
	touch $@

node_modules/.installed: package.json
	npm install --silent --no-audit --no-fund
	touch $@
