EXTRA_DIST += docs/nsight.md
