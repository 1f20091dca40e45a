EXTRA_DIST += scripts/install-dependencies
EXTRA_DIST += scripts/lint .clang-format .clang-tidy .luacheckrc

# The flags with which scripts/lint runs clang-tidy, from the top of the source tree.
lint-flags:
	@echo -std=c11 -I$(abs_builddir) -I$(abs_srcdir)/src $(DEFS) $(AM_CPPFLAGS) $(CPPFLAGS) \
		$(patsubst -I%,-isystem %,$(CHECK_CFLAGS) $(CUDA_CFLAGS) $(CUPTI_CFLAGS))
.PHONY: lint-flags
EXTRA_DIST += scripts/build scripts/quickstart scripts/test scripts/check-install
EXTRA_DIST += scripts/fit-collectives.py
