EXTRA_DIST += scripts/install-dependencies
EXTRA_DIST += scripts/lint .clang-format .clang-tidy .luacheckrc

# The flags with which scripts/lint runs clang-tidy, from the top of the source tree.
lint-flags:
	@echo -std=c11 -I$(abs_builddir) -I$(abs_srcdir)/src $(DEFS) $(AM_CPPFLAGS) $(CPPFLAGS) \
		$(patsubst -I%,-isystem %,$(CHECK_CFLAGS) $(CUDA_CFLAGS) $(CUPTI_CFLAGS))
.PHONY: lint-flags
EXTRA_DIST += scripts/build scripts/quickstart scripts/test scripts/check-install
EXTRA_DIST += scripts/fit-collectives.py
EXTRA_DIST += scripts/fit-kernels.py scripts/measurements.py
EXTRA_DIST += scripts/accuracy.py scripts/scoreboard.py scripts/accuracy-scores.json
EXTRA_DIST += scripts/accuracy_kernels.py scripts/accuracy_pairs.py

# The scoreboard: see docs/accuracy.md.
SCOREBOARD = DAYDREAM_BUILD='$(abs_builddir)' python3 -B $(srcdir)/scripts/accuracy.py
accuracy: all tests/time-kernels$(EXEEXT)
	@$(SCOREBOARD)
accuracy-check: all tests/time-kernels$(EXEEXT)
	@$(SCOREBOARD) --check
accuracy-update: all tests/time-kernels$(EXEEXT)
	@$(SCOREBOARD) --update
.PHONY: accuracy accuracy-check accuracy-update
EXTRA_DIST += scripts/install-pytorch
EXTRA_DIST += scripts/campaign/train.py
EXTRA_DIST += scripts/accuracy_network.py
accuracy accuracy-check accuracy-update: bench/collectives$(EXEEXT)
EXTRA_DIST += scripts/install-cupti scripts/campaign/check.py scripts/campaign/probe.py
EXTRA_DIST += scripts/campaign/record.py scripts/campaign/recorded.py

# For a machine with a GPU. PYTHON names the interpreter that has PyTorch.
gpu-check: all
	$${PYTHON:-python3} -B $(srcdir)/scripts/campaign/check.py daydream-profile gpu-check-traces
gpu-record: all
	$${PYTHON:-python3} -B $(srcdir)/scripts/campaign/record.py $(CAMPAIGN_FLAGS) daydream-profile \
		gpu-pairs
.PHONY: gpu-check gpu-record
EXTRA_DIST += scripts/accuracy_benchmarks.py
EXTRA_DIST += scripts/accuracy_derived.py
