# GPU is auto, cuda, rocm or cpu. ARGS goes to the assistant, or to pytest.
GPU ?= auto
# Each worker of `make test` gets a cluster of its own.
WORKERS ?= 2
TOOLS := build/tools
DEV := build/dev
CLIENTS := build/clients
# Ours come last, so that a site's own Apptainer is the one used.
BUILD := PATH="$$PATH:$(CURDIR)/$(TOOLS)/bin:$(CURDIR)/$(TOOLS)/env/bin" $(TOOLS)/env/bin/python -m ofa build
PYTEST = $(DEV)/bin/python -m pytest --numprocesses $(WORKERS) --dist loadfile
# The test cluster has daemons and users, which takes root.
AS_ROOT := $(shell [ "$$(id -u)" = 0 ] || echo sudo --preserve-env)
# Slurm's version, then OFA_TEST_CGROUPS, OFA_TEST_AUTH and OFA_TEST_SETUID.
MATRIX ?= 22.05,0,munge,0 24.11,1,munge,0 24.11,1,munge,1 26.05,1,slurm,0
SLURM_TESTS ?= $(patsubst %,tests/e2e/test_%.py,jobs host_software limits model_daemon other_sites recovery \
	sbatch_grammar sandbox_escapes security_promises slurm_differential wrapper)

.PHONY: run image vscode test test-matrix test-fast lint bench clean
.SILENT:

run: image
	build/bin/ofa models setup
	build/bin/ofa $(ARGS)

image: $(TOOLS)/done
	$(BUILD) --gpu $(GPU) $(BUILD_ARGS)

vscode: $(TOOLS)/done
	$(BUILD) --only-vscode

test: GPU = cpu
test: image $(DEV)/done $(CLIENTS)/done
ifdef ARGS
	$(AS_ROOT) $(PYTEST) $(ARGS)
else
	$(AS_ROOT) tests/tree 24.11 env OFA_TEST_CLUSTER=ofa-matrix $(PYTEST) $(SLURM_TESTS)
	$(AS_ROOT) tests/tree 24.11 --stop
	$(AS_ROOT) $(PYTEST) $(addprefix --ignore=,$(SLURM_TESTS))
endif

test-matrix: GPU = cpu
test-matrix: image $(DEV)/done
	failed=; for row in $(MATRIX); do \
		set -- $$(echo $$row | tr , ' '); echo "ofa: Slurm $$1, cgroups $$2, auth/$$3, setuid $$4" >&2; \
		$(AS_ROOT) tests/tree $$1 env OFA_TEST_CLUSTER=ofa-matrix OFA_TEST_CGROUPS=$$2 OFA_TEST_AUTH=$$3 \
			OFA_TEST_SETUID=$$4 $(PYTEST) \
			$(SLURM_TESTS) $(ARGS) || failed="$$failed $$row"; \
	done; [ -z "$$failed" ] || { echo "ofa: These failed:$$failed" >&2; exit 1; }

test-fast: $(DEV)/done
	$(DEV)/bin/python -m pytest tests/unit $(ARGS)

lint: $(DEV)/done vscode
	$(DEV)/bin/ruff check .
	$(DEV)/bin/ruff format --check --quiet .
	$(DEV)/bin/mypy
	cd build/cache/vscode && PATH="$(CURDIR)/build/cache/node/bin:$$PATH" npm run --silent lint

bench: GPU = cpu
bench: image $(DEV)/done
	$(AS_ROOT) env PYTHONPATH=.:tests $(DEV)/bin/python benchmarks/run.py $(ARGS)

clean:
	rm -rf $(addprefix build/,bin cache clients current dev modulefiles ofa.sif ofa.vsix tools versions)

$(TOOLS)/done: scripts/tools requirements/host.lock
	scripts/tools $(TOOLS)
	touch $@

$(DEV)/done: $(TOOLS)/done requirements/dev.lock
	echo "ofa: Installing the test tools ..." >&2
	$(TOOLS)/env/bin/python -m venv --clear $(DEV)
	$(DEV)/bin/python -m pip install --quiet --no-compile --no-deps --require-hashes -r requirements/dev.lock
	touch $@

# Other people's programs, which the server's tests talk to.
$(CLIENTS)/done: $(TOOLS)/done requirements/clients.yml requirements/litellm.lock
	echo "ofa: Installing Python 3.8, llama.cpp, OpenCode and LiteLLM for the tests ..." >&2
	rm -rf $(CLIENTS)
	$(TOOLS)/bin/micromamba create --yes --quiet --override-channels --channel conda-forge \
		--root-prefix "$(CURDIR)/build/cache/conda" --prefix "$(CURDIR)/$(CLIENTS)/env" --file requirements/clients.yml
	PATH="$(CURDIR)/$(CLIENTS)/env/bin:$$PATH" npm install --silent --prefix $(CLIENTS)/opencode opencode-ai@1.19.5
	$(TOOLS)/env/bin/python -m venv $(CLIENTS)/litellm
	$(CLIENTS)/litellm/bin/python -m pip install --quiet --no-compile --no-deps --require-hashes -r requirements/litellm.lock
	touch $@
