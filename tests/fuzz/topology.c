#include "cluster_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_cluster(&(struct dd_cluster_changes){.topology = {"topo.xml", (const char *)data, size}});
    return 0;
}
