# Each target does all of its own set-up, given Rust and Python 3.11 or later.

PYTHON ?= python3
VENV := $(CURDIR)/.venv
export VIRTUAL_ENV := $(VENV)
export PATH := $(VENV)/bin:$(PATH)
# Where Python may not write bytecode, each process would spend seconds compiling torch.
INSTALL := uv pip install --quiet --compile-bytecode

.PHONY: demo test lint format bench soak fuzz dist build
.NOTPARALLEL:

demo: build
	python examples/demo.py

test: lint .venv/bin/minio .venv/bin/azurite-blob .venv/deepspeed-0.19.6
	scripts/install-packages busybox-static fuse3 rsync strace
	command -v dockerd >/dev/null || test -x /usr/sbin/dockerd || scripts/install-packages docker.io
	cargo test --workspace --locked
	scripts/loopback-only pytest

lint: build .venv/test.done
	cargo fmt --check
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --workspace --all-targets --locked -- -D warnings
	ruff format --check
	ruff check
	mypy
	python -m mypy.stubtest forebay._native

format: .venv/test.done
	cargo fmt
	ruff check --fix-only
	ruff format

# For example: make bench ARGS="targets --out results". Only `agreement` and --bucket leave the machine.
bench: build .venv/ffcv.done .venv/bin/minio .venv/bin/rclone $(addprefix .venv/peers/,hub deeplake squirrel)
	scripts/install-packages fuse3 s3fs strace
	$(if $(filter agreement --bucket%,$(ARGS)),,scripts/loopback-only) forebay bench $(ARGS)

soak: build .venv/test.done .venv/bin/minio
	scripts/install-packages fuse3
	rm -rf target/soak
	scripts/loopback-only python tests/soak.py target/soak 1800

fuzz:
	scripts/fuzz

# Zig links against an old glibc, so the wheel also runs on systems older than this one.
dist: .venv/dist.done
	scripts/install-packages build-essential cmake git nasm
	rm -rf dist
	maturin sdist --out dist
	maturin build --release --locked --strip --zig --compatibility manylinux_2_28 --out dist
	python tests/installed.py dist/*.whl

# libjpeg-turbo needs cmake, and nasm for its SIMD code. loopback-only needs iproute2.
build: .venv/demo.done
	scripts/install-packages build-essential cmake iproute2 nasm
	maturin develop --release --locked --uv

.venv/bin/uv:
	$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/install-packages python3-venv
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv

.venv/%.done: pyproject.toml | .venv/bin/uv
	$(INSTALL) --group $*
	touch $@

.venv/bin/minio: | .venv/bin/uv
	scripts/install-conda-package minio-server .venv/minio
	ln -sf ../minio/bin/minio $@

.venv/bin/rclone: | .venv/bin/uv
	scripts/install-conda-package rclone .venv/rclone
	ln -sf ../rclone/bin/rclone $@

# The last release that runs on Debian's Node.js.
.venv/bin/azurite-blob: | .venv/bin/uv
	command -v npm >/dev/null || scripts/install-packages npm
	npm install --prefix .venv/azurite --silent --no-audit --no-fund --ignore-scripts azurite@3.35.0
	ln -sf ../azurite/node_modules/.bin/azurite-blob $@

# The last release that had Nebula, beside the newest.
.venv/deepspeed-0.19.6: | .venv/bin/uv
	$(INSTALL) --no-deps --target $@ deepspeed==0.19.6

.venv/peers/%: | .venv/bin/uv
	$(INSTALL) --target $@ --group $*

.venv/ffcv.done: .venv/bench.done
	scripts/install-packages libopencv-dev libturbojpeg0-dev pkg-config
	$(INSTALL) --no-build-isolation ffcv==1.0.2
	touch $@
