# A front for CMake. Each target installs what it lacks; `make help` lists them.

WERROR ?= OFF
CMAKE_FLAGS ?=
BENCH_FLAGS ?=
FUZZ ?= all
FUZZ_SECONDS ?= 600
FASHION ?= /usr/share/datasets/fashion-mnist

configuration = -DTHINNET_WERROR=$(WERROR) $(CMAKE_FLAGS)
ctest = ctest --output-on-failure --timeout 600

benchmarks = bench-speed bench-serving bench-loops bench-quantized bench-channels

.PHONY: all demo test test-peers bench $(benchmarks) bench-pretrained lint sanitize fuzz \
	portability clean help build-tests venv venv-peers
# The targets share build/ and apt's lock. The compiler still uses every core.
.NOTPARALLEL:

all: ## Build build/thinnet and the libraries
	@scripts/build build $(configuration) -DTHINNET_TESTS=OFF

demo: all ## Train a small network on Fashion-MNIST, prune it to 90%, quantize and pack it
	@test -d $(FASHION) || scripts/install-packages data
	@mkdir -p build/demo
	build/thinnet new --arch small-cnn -o build/demo/fresh.onnx
	build/thinnet train build/demo/fresh.onnx --data $(FASHION) --epochs 3 -o build/demo/dense.onnx
	build/thinnet prune build/demo/dense.onnx --data $(FASHION) --sparsity 0.9 -o build/demo/thin.onnx
	build/thinnet quantize build/demo/thin.onnx --data $(FASHION) --packed \
		-o build/demo/int8.onnx --report build/demo/int8.html

test: build-tests venv ## Run the C and Python tests
	cd build && $(ctest)
	.venv/bin/python -m pytest -m 'not slow'

test-peers: all venv-peers ## Run the slow tests, and those against the large frameworks
	.venv-peers/bin/python -m pytest -m slow
	.venv-peers/bin/python -m pytest tests/peers

bench: $(benchmarks) ## Run the five benchmarks below

bench-speed: all venv-peers ## Training and inference beside the peers; BENCH_FLAGS=--help says more
	@scripts/build-with-onednn3 build-onednn3
	.venv-peers/bin/python bench/run.py --build build-onednn3 --beside build $(BENCH_FLAGS)

bench-serving: all venv-peers ## Changing lengths, the first answer, and callers side by side
	.venv-peers/bin/python bench/serving.py

bench-loops: all venv ## The cost of one's own loop, of swaps, of mask updates and of Python
	build/loop_costs small-cnn
	build/loop_costs lenet-300-100
	build/lottery_memory
	.venv/bin/python bench/python_step.py

bench-quantized: all venv-peers ## Quantization-aware steps against float ones
	.venv-peers/bin/python bench/quantized.py

bench-channels: all venv-peers ## Networks with half their channels in ONNX Runtime
	.venv-peers/bin/python bench/channels.py

bench-pretrained: all venv-peers ## Pretrained models beside the peers, for hours; BENCH_FLAGS picks rows
	@scripts/install-packages speech
	.venv-peers/bin/python bench/run_pretrained.py $(BENCH_FLAGS)

lint: build-tests ## Check formatting and run the static analysers
	@scripts/install-packages lint
	@scripts/make-venv .venv requirements/lint.txt
	scripts/lint

sanitize: build-tests venv ## Run the C tests and a fixed fuzz series under ASan and UBSan, and TSan
	scripts/check-threads
	@scripts/build build-san $(configuration) -DTHINNET_TESTS=ON -DTHINNET_SANITIZE=address,undefined
	cd build-san && $(ctest)
	@cmake --build build-san --target fuzzers --parallel $$(nproc)
	scripts/fuzz build-san all -seed=1 -runs=3000

fuzz: venv ## Run each libFuzzer target for FUZZ_SECONDS; FUZZ="onnx csv" picks some
	@scripts/install-packages build fuzz
	@scripts/build build-fuzz $(configuration) -DCMAKE_C_COMPILER=clang -DTHINNET_FUZZ=ON \
		-DTHINNET_SANITIZE=address,undefined -DTHINNET_EXAMPLES=OFF -DTHINNET_MPI=OFF
	scripts/fuzz build-fuzz "$(FUZZ)" -max_total_time=$(FUZZ_SECONDS) -max_len=8192 -timeout=30

portability: ## Test with Clang, oneDNN 3 and no optional parts, and emulate NEON and AVX-512
	scripts/other-builds
	@scripts/install-packages emulation
	$(MAKE) -f tests/c/emulated/Makefile -j$$(nproc) SET=neon
	$(MAKE) -f tests/c/emulated/Makefile -j$$(nproc) SET=avx512

clean: ## Remove what was built
	rm -rf build build-*

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-17s%s\n", $$1, $$2 }' Makefile

build-tests:
	@scripts/install-packages build data test
	@scripts/build build $(configuration) -DTHINNET_TESTS=ON

venv:
	@scripts/make-venv .venv requirements/test.txt

venv-peers:
	@scripts/install-packages data test
	@scripts/make-venv .venv-peers requirements/peers.txt
