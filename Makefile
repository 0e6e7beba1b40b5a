# cargo always runs as you. Only packages, `coolmesh up`, the lab and its tests go through sudo.
CARGO ?= cargo
LAB_DIR ?= /var/tmp/coolmesh-lab
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
BIN := $(TARGET)/release
PODMAN5 ?= $(TARGET)/podman5
export COOLMESH_TEST_TOOLS ?= $(TARGET)/tools
ROOT := scripts/as-root
CARGO_TEST = $(CARGO) test --locked --workspace --no-fail-fast \
	--config 'target."cfg(all())".runner = ["$(CURDIR)/scripts/test-runner"]'

.PHONY: build dist up down test test-release formats test-engines test-nixpacks test-podman5 lab lab-down lint bench chaos

# Release binaries: coolmesh, flux, coold, lab and bench.
build:
	@scripts/packages build
	$(CARGO) build --release --locked --workspace

# Debian packages and a tarball, in dist/.
dist:
	@scripts/packages build dist
	$(CARGO) build --release --locked --workspace --bin coolmesh --bin flux --bin coold
	$(CARGO) install --quiet --locked --debug --root "$(COOLMESH_TEST_TOOLS)/cargo" cargo-deb@3.8.0
	$(CARGO) install --quiet --locked --root "$(COOLMESH_TEST_TOOLS)/cargo" --features cli cargo-about@0.9.3
	PATH="$(COOLMESH_TEST_TOOLS)/cargo/bin:$$PATH" scripts/dist "$(TARGET)" dist

# coolmesh on this machine, with an example app.
up:
	@scripts/packages build run
	@$(MAKE) --no-print-directory build
	$(ROOT) "$(BIN)/coolmesh" up
	$(ROOT) env COOLMESH="$(BIN)/coolmesh" examples/hello/deploy.sh

down:
	$(ROOT) "$(BIN)/coolmesh" down

# TEST=word runs only the tests with that word in their name. Those of the control plane then run on PostgreSQL too.
test:
	@scripts/packages build run lab
	@scripts/test-tools "$(COOLMESH_TEST_TOOLS)"
	@scripts/conda-tools "$(COOLMESH_TEST_TOOLS)/conda" seaweedfs age
	$(CARGO_TEST) -- $(TEST)
	COOLMESH_TEST_DATABASE=postgres $(CARGO_TEST) --lib -- $(or $(TEST),tests::store:: tests::api:: tests::audit:: tests::people:: tests::stacks:: tests::databases:: tests::insight:: tests::billing:: tests::cloud:: tests::operating::)

# What a release takes besides: its packages under systemd on bare hosts, and `cargo install`.
test-release: dist
	@scripts/packages run lab release
	$(CARGO_TEST) --test e2e -- --ignored release::

# Records this version's stored formats in tests/formats, for every later version to open.
formats:
	@scripts/packages build run lab
	$(CARGO_TEST) --test e2e -- --ignored formats::

# The engines that `test` leaves out, for their size.
test-engines:
	@scripts/packages build run lab engines
	@scripts/conda-tools "$(COOLMESH_TEST_TOOLS)/conda" seaweedfs mongodb mongo-tools mysql-client mysql-server valkey-server
	$(CARGO_TEST) --test e2e -- --ignored apps::databases

# A build by the real Nixpacks, which takes minutes to compile.
test-nixpacks:
	@scripts/packages build run lab
	$(CARGO) install --quiet --locked --debug --root "$(COOLMESH_TEST_TOOLS)/cargo" nixpacks@1.41.0
	$(CARGO_TEST) --test e2e -- --ignored apps::nixpacks

# The end-to-end tests that lean most on Podman, again on conda-forge's 5.x.
test-podman5:
	@scripts/packages build run lab
	@scripts/podman5 "$(PODMAN5)"
	LAB_PODMAN="$(abspath $(PODMAN5))" $(CARGO_TEST) --test e2e -- \
		$(or $(TEST),lab::programs:: workloads apps::builds apps::push primitives:: ingress:: coolify isolation:: network::)

# Three hosts to play with.
lab:
	@scripts/packages build run lab
	@$(MAKE) --no-print-directory build
	$(ROOT) "$(BIN)/lab" up --dir "$(LAB_DIR)"
	@$(ROOT) scripts/lab-welcome "$(BIN)/lab" "$(LAB_DIR)"

lab-down:
	$(ROOT) "$(BIN)/lab" down --dir "$(LAB_DIR)"

lint:
	@scripts/packages build lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	scripts/check-shell
	@scripts/test-tools "$(COOLMESH_TEST_TOOLS)"
	scripts/check-web "$(COOLMESH_TEST_TOOLS)"
	"$(COOLMESH_TEST_TOOLS)/python/bin/ruff" check --no-cache tests/assets
	@scripts/conda-tools "$(COOLMESH_TEST_TOOLS)/conda" cargo-deny actionlint
	"$(COOLMESH_TEST_TOOLS)/conda/bin/cargo-deny" --locked check licenses
	"$(COOLMESH_TEST_TOOLS)/conda/bin/actionlint"
	promtool check rules packaging/alerts.yml

# BENCH=words are passed to `bench`.
bench:
	@scripts/packages build run lab bench
	@$(MAKE) --no-print-directory build
	$(ROOT) "$(BIN)/bench" $(BENCH)

# CHAOS=words are passed to `lab chaos`, such as "--seed 7 --faults 50".
chaos:
	@scripts/packages build run lab
	@$(MAKE) --no-print-directory build
	$(ROOT) "$(BIN)/lab" chaos --dir "$(LAB_DIR)-chaos" $(CHAOS)
