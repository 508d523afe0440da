PYTHON ?= python3
PORT ?= 8000
# Most slow tests wait on a server, so there are more workers than a small machine has cores.
WORKERS ?= 3

.PHONY: run test lint bench clean
.PRECIOUS: .venv-%/installed

run: .venv-example/installed
	SERVICES_URL=http://127.0.0.1:$(PORT)/services .venv-example/bin/uvicorn example_app.main:app --port $(PORT)

# ALL=1 adds the tests that start servers, brokers and a browser.
test: .venv-test/installed
	.venv-test/bin/pytest --numprocesses $(WORKERS) $(if $(ALL),--dist loadfile,-m "not slow") $(ARGS)

lint: .venv-lint/installed
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m tests.benchmarks $(ARGS)

clean:
	rm -rf .venv-* .tox

# One environment for each extra.
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --editable ".[$*]"
	touch $@
