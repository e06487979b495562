# Development tools that are not part of Go are installed here, by .ci/install-tool.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/lockstep/tools
SEED ?= 0
FUZZTIME ?= 1m
RECIPES ?= sft arithmetic

# The tag, or the commit. Outside a clone it is empty, and the program finds its own.
VERSION ?= $(shell test -e .git && git describe --tags --always --dirty)
PREFIX ?= $(HOME)/.local
PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64

C_SOURCES = $(shell git ls-files '*.c' '*.cc' '*.h' '*.cu' '*.cuh')
JS_SOURCES = $(shell git ls-files '*.js')
TOOLKIT = CUDA_HOME=$(TOOLS)/cuda CUTLASS_HOME=$(TOOLS)/cutlass NCCL_VENV=$(TOOLS)/nccl

# The packages that have tests behind the build tag $(1).
tagged = $(sort $(addprefix ./,$(dir $(shell git grep -l '^//go:build $(1)' -- '*_test.go'))))

.PHONY: build install dist check-dist check-ranks check-client quickstart tooltask numbersearch test fuzz race lint check-race check-sanitizers check-toolkit check-reference check-rnow check-sdk check-wandb check-browser check-hftokenizers check-arm64 images gpu-bundle bench-peers bench-recipes tools

build:
	go build -ldflags '-X main.stampedVersion=$(VERSION)' -o bin/lockstep ./cmd/lockstep

install: build
	mkdir -p '$(DESTDIR)$(PREFIX)/bin'
	install bin/lockstep '$(DESTDIR)$(PREFIX)/bin/'

# An archive for each of PLATFORMS, and their checksums, in build/dist.
dist: $(patsubst linux-%,tool-gcc-%,$(filter linux-%,$(PLATFORMS)))
	TOOLS=$(TOOLS) release/build.sh build/dist '$(VERSION)' $(PLATFORMS)

# Trains a small chat model by GRPO in a new project folder, and prints held-out accuracy before and after.
quickstart: build
	@mkdir -p build
	@set -e; project=$$(mktemp -d build/quickstart-XXXX); set -x; \
	bin/lockstep init $$project --template quickstart; \
	bin/lockstep run $$project trainer.seed=$(SEED)

# Teaches the same model to use a tool, by SFT and then GRPO, and prints held-out success at each stage.
tooltask: build
	@mkdir -p build
	LOCKSTEP=bin/lockstep bench/tooltask/run.sh $$(mktemp -d build/tooltask-XXXX) trainer.seed=$(SEED)

# Teaches the same model to find a number from hints, by SFT and then GRPO, and prints held-out success at each stage.
numbersearch: build
	@mkdir -p build
	LOCKSTEP=bin/lockstep bench/numbersearch/run.sh $$(mktemp -d build/numbersearch-XXXX) trainer.seed=$(SEED)

test:
	go test -timeout 30m ./...

# Fuzzes every parser in turn, or those that match TARGET. `make test` runs only the seeds and what was found.
fuzz:
	.ci/fuzz $(FUZZTIME) $(TARGET)

# GOFLAGS reaches the programs that tests build, too.
RACE = GOFLAGS="$$(go env GOFLAGS) -race" GORACE="halt_on_error=1 atexit_sleep_ms=0"

# The whole suite under the race detector. check-race is the part of it that CI has time for.
race:
	$(RACE) go test -p 1 -timeout 60m ./...

check-race:
	$(RACE) go test -timeout 30m ./grpo ./agent ./internal/host ./internal/tinker/server ./internal/worker

# The C kernels under ASan and UBSan.
check-sanitizers:
	kernels/cpu/check-sanitizers.sh

# Shared caches, the linter's and with -trimpath cgo's, name the files of the clone that filled them, which may be gone.
lint: tool-golangci tool-lint tool-actionlint
	GOFLAGS="$$(go env GOFLAGS) -trimpath=false" GOLANGCI_LINT_CACHE=$(CURDIR)/build/golangci \
	$(TOOLS)/golangci/bin/golangci-lint run
	$(TOOLS)/lint/bin/clang-format --dry-run --Werror $(C_SOURCES) $(JS_SOURCES)
	$(TOOLS)/actionlint/bin/actionlint -shellcheck $(TOOLS)/actionlint/bin/shellcheck
	$(TOOLS)/actionlint/bin/shellcheck .ci/run release/*.sh examples/slurm/*.sbatch
	$(TOOLS)/lint/bin/ruff check
	$(TOOLS)/lint/bin/ruff format --check
	$(TOOLS)/lint/bin/mypy --strict --exclude testdata internal/worker/python internal/harness internal/interpreter internal/envs/python examples/pyenvironment
	set -e; for template in $(sort $(dir $(wildcard internal/templates/files/*/*.py))); do \
	$(TOOLS)/lint/bin/mypy --strict --ignore-missing-imports --allow-untyped-decorators $$template; done
	$(TOOLS)/lint/bin/mypy --strict --ignore-missing-imports internal/wandb bench/peers bench/recipes

# The committed CUDA images are up to date, and the emulator agrees with CuTe, CUTLASS and cuda.h.
check-toolkit: tool-cuda tool-cutlass tool-nccl
	$(TOOLKIT) kernels/cuda/build-images.sh --check
	$(TOOLKIT) go test -timeout 30m -tags toolkit -run Toolkit $(call tagged,toolkit)
	$(TOOLKIT) examples/gorgonia/check.sh

# Lockstep agrees with Transformers, PEFT and PyTorch, run live. Downloads a small model.
check-reference: tool-reference tool-harmony
	LOCKSTEP_REFERENCE_PYTHON=$(TOOLS)/reference/bin/python LOCKSTEP_HARMONY_PYTHON=$(TOOLS)/harmony/bin/python \
	go test -timeout 30m -count 1 -p 1 -tags reference $(call tagged,reference)

# Lockstep agrees with the real rnow package, and runs its templates.
check-rnow: tool-rnow
	LOCKSTEP_RNOW_PYTHON=$(TOOLS)/rnow/bin/python LOCKSTEP_RNOW_OLD=$(TOOLS)/rnow/old \
	go test -timeout 30m -count 1 -tags rnow -run Rnow $(call tagged,rnow)

# The real tinker and openai clients work against lockstep serve.
check-sdk: tool-tinker tool-tinker-old
	LOCKSTEP_TINKER_PYTHON=$(TOOLS)/tinker/bin/python LOCKSTEP_TINKER_OLD_PYTHON=$(TOOLS)/tinker-old/bin/python \
	go test -timeout 30m -count 1 -tags sdk $(call tagged,sdk)

# The real wandb package gets a run's metrics, offline and through a stand-in on loopback.
check-wandb: tool-wandb
	LOCKSTEP_WANDB_PYTHON=$(TOOLS)/wandb/bin/python go test -timeout 30m -count 1 -tags wandb -run RealWandB ./cmd/lockstep

# The dashboard works in headless Chromium, which must be on PATH or named by LOCKSTEP_CHROMIUM.
check-browser:
	go test -timeout 30m -count 1 -tags browser -run Browser $(call tagged,browser)

# The optional Rust tokenizer builds, and agrees with ours. Needs cargo.
check-hftokenizers:
	model/tokenizer/build-hftokenizers.sh $(TOOLS)/hftokenizers dev
	CGO_LDFLAGS=-L$(TOOLS)/hftokenizers go test -tags hftokenizers ./model/tokenizer

# The NEON kernels pass the conformance suite under qemu, with the bits of AVX2.
check-arm64:
	kernels/cpu/check-arm64.sh

# Several ranks under Open MPI and MPICH, and across network namespaces. Needs both, their headers, iproute2 and root.
check-ranks:
	go test -timeout 30m -count 1 -tags mpi -run 'MPI|Ranks' $(call tagged,mpi)

# Built without cgo, as for macOS and Windows, lockstep trains through a server.
check-client:
	go test -timeout 30m -count 1 -tags client -run ClientBuild ./cmd/lockstep
	CGO_ENABLED=0 go test -timeout 30m ./internal/packing

# The archives hold what they should, and those for Linux train on glibc 2.28. Unless PLATFORMS is given, it takes one of each system.
check-dist: PLATFORMS = linux-amd64 darwin-arm64 windows-amd64
check-dist: build
	$(MAKE) --no-print-directory dist PLATFORMS='$(PLATFORMS)'
	TOOLS=$(TOOLS) release/check.sh build/dist bin/lockstep

images: tool-cuda
	$(TOOLKIT) kernels/cuda/build-images.sh

gpu-bundle:
	bench/gpu/build.sh build/gpu-bundle

# Lockstep beside TRL and llama.cpp on this machine's CPU. PEERS names parts or flags: see bench/peers.
bench-peers: build tool-peers tool-llama
	bench/peers/build-ggml.sh $(TOOLS)/ggml $(TOOLS)/peers/bin/python
	$(TOOLS)/peers/bin/python -B bench/peers/cpu.py $(PEERS)

# Other people's trainers learn against lockstep serve. See bench/recipes/run.sh for RECIPES and PLATOON.
bench-recipes: build tool-cookbook tool-platoon
	@mkdir -p build
	LOCKSTEP=$(CURDIR)/bin/lockstep TOOLS=$(TOOLS) bench/recipes/run.sh $$(mktemp -d build/recipes-XXXX) $(RECIPES)

# One at a time, since some are installed on top of others.
tools:
	@set -e; for tool in golangci lint cuda cutlass nccl reference harmony rnow tinker tinker-old wandb actionlint gcc-amd64; do .ci/install-tool $(TOOLS) $$tool; done

tool-%:
	@.ci/install-tool $(TOOLS) $*
