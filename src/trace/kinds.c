#include "trace/kinds.h"

#include <stddef.h>

const char *const dd_class_words[] = {
    "none",          "gemm",        "convolution", "attention", "softmax",
    "normalisation", "elementwise", "reduction",   "pooling",   "embedding",
    "indexing",      "layout",      "loss",        "optimizer", "communication",
    "memcpy",        "memset",      "other",       NULL};
const char *const dd_precision_words[] = {"unknown", "fp64", "fp32",    "tf32", "fp16",
                                          "bf16",    "fp8",  "integer", NULL};
const char *const dd_phase_words[] = {"other", "input", "forward", "backward", "optimizer", NULL};
const char *const dd_collective_words[] = {"unknown",        "all-reduce",   "all-gather",
                                           "reduce-scatter", "all-to-all",   "broadcast",
                                           "reduce",         "send-receive", NULL};
const char *const dd_copy_words[] = {"unknown",   "to-device", "to-host",
                                     "on-device", "to-peer",   NULL};
