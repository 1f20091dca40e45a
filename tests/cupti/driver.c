/* A libcuda.so.1 with one made-up GPU, which ends the process on any call that would wait. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#define FORBID(function)                                                                           \
    void forbidden_##function(void) __asm__(#function);                                            \
    void forbidden_##function(void)                                                                \
    {                                                                                              \
        fputs("forbidden call: " #function "\n", stderr);                                          \
        abort();                                                                                   \
    }

FORBID(cuCtxSynchronize)
FORBID(cuCtxSynchronize_v2)
FORBID(cuStreamSynchronize)
FORBID(cuEventSynchronize)
FORBID(cuMemcpy)
FORBID(cuMemcpyDtoH_v2)
FORBID(cuMemFree_v2)
FORBID(cudaDeviceSynchronize)
FORBID(cudaStreamSynchronize)
FORBID(cudaEventSynchronize)

CUresult cuDeviceGetCount(int *count)
{
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    snprintf(name, len, "Scripted GPU %d", dev);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev)
{
    *bytes = (size_t)(80 + dev) << 30;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    (void)dev;
    *pi = attrib == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT       ? 132
          : attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
                                                                   : 0;
    return CUDA_SUCCESS;
}
