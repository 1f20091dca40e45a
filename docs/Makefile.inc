EXTRA_DIST += docs/nsight.md
EXTRA_DIST += docs/testing.md
