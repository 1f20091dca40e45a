#include "profile/inject/api.h"

#include "profile/inject/output.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

#define NEWEST_MAJOR 13
#define OLDEST_MAJOR 12

struct dd_api dd_api;

/* The CUDA runtime that the process has loaded; its major version is 0 if there is none. */
struct runtime {
    char folder[PATH_MAX];
    int major;
};

static int find_runtime(struct dl_phdr_info *library, size_t size, void *result)
{
    struct runtime *runtime = result;
    const char *name = strstr(library->dlpi_name, "/libcudart.so.");
    (void)size;
    if (!name)
        return 0;
    snprintf(runtime->folder, PATH_MAX, "%.*s", (int)(name - library->dlpi_name),
             library->dlpi_name);
    runtime->major = (int)strtol(name + strlen("/libcudart.so."), NULL, 10);
    return 1;
}

static void *open_at(const char *folder, const char *relative, int major, int flags)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%slibcupti.so.%d", folder, relative, major);
    return dlopen(path, RTLD_NOW | flags);
}

static int driver_major(void)
{
    __typeof__(cuDriverGetVersion) *get = dlsym(dd_api.driver, "cuDriverGetVersion");
    int version;
    return get && get(&version) == CUDA_SUCCESS ? version / 1000 : NEWEST_MAJOR;
}

/* The copy that is mapped, else the one that came with the runtime, else any that suits. */
static void *open_cupti(void)
{
    static const char *const beside_runtime[] = {
        "/", "/../../cuda_cupti/lib/", "/../extras/CUPTI/lib64/", "/../../../extras/CUPTI/lib64/"};
    struct runtime runtime = {0};
    void *cupti = NULL;
    for (int major = NEWEST_MAJOR; !cupti && major >= OLDEST_MAJOR; major--)
        cupti = open_at("", "", major, RTLD_NOLOAD);
    dl_iterate_phdr(find_runtime, &runtime);
    for (size_t i = 0; !cupti && runtime.major >= OLDEST_MAJOR && i < DD_COUNT_OF(beside_runtime);
         i++)
        cupti = open_at(runtime.folder, beside_runtime[i], runtime.major, 0);
    if (cupti)
        return cupti;
    for (int major = driver_major(); !cupti && major >= OLDEST_MAJOR; major--)
        if (!(cupti = open_at("", "", major, 0)))
            cupti = open_at(DD_CUPTI_LIBRARY_DIR, "/", major, 0);
    return cupti;
}

bool dd_api_load(void)
{
    static const struct {
        const char *name;
        size_t offset;
    } functions[] = {
#define ENTRY(name) {#name, offsetof(struct dd_api, name)},
        DD_API_FUNCTIONS(ENTRY)
#undef ENTRY
    };
    /* Some CUPTIs crash without a driver. */
    dd_api.driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *cupti = dd_api.driver ? open_cupti() : NULL;
    if (!cupti) {
        dd_output_note("libcupti.so.12 or .13 was not found: add its folder to LD_LIBRARY_PATH");
        return false;
    }
    for (size_t i = 0; i < DD_COUNT_OF(functions); i++) {
        void *function = dlsym(cupti, functions[i].name);
        if (!function) {
            dd_output_note("this CUPTI lacks %s: use that of CUDA 12 or 13", functions[i].name);
            return false;
        }
        memcpy((char *)&dd_api + functions[i].offset, &function, sizeof function);
    }
    dd_api.enable_runtime_call = dlsym(cupti, "cuptiActivityEnableRuntimeApi");
    dd_api.enable_driver_call = dlsym(cupti, "cuptiActivityEnableDriverApi");
    dd_api.cuptiGetVersion(&dd_api.version);
    if (dd_api.version < DD_CUPTI_12_1 || dd_api.version >= DD_CUPTI_13_3)
        dd_output_note("CUPTI's version %u is not among those whose records we have checked (CUDA "
                       "12.1 to 13.2): confirm the results with make gpu-check",
                       dd_api.version);
    return true;
}

bool dd_api_record_devices(void)
{
    __typeof__(cuDeviceGetCount) *get_count = dlsym(dd_api.driver, "cuDeviceGetCount");
    __typeof__(cuDeviceGetName) *get_name = dlsym(dd_api.driver, "cuDeviceGetName");
    __typeof__(cuDeviceTotalMem) *get_memory = dlsym(dd_api.driver, "cuDeviceTotalMem_v2");
    __typeof__(cuDeviceGetAttribute) *get = dlsym(dd_api.driver, "cuDeviceGetAttribute");
    int count;
    if (!get_count || !get_name || !get_memory || !get || get_count(&count) != CUDA_SUCCESS)
        return false;
    for (CUdevice device = 0; device < count; device++) {
        char name[256] = "";
        size_t memory_bytes = 0;
        int major = 0, minor = 0, processors = 0;
        get_name(name, sizeof name - 1, device);
        get_memory(&memory_bytes, device);
        get(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
        get(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
        get(&processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device);
        int64_t values[DD_DEVICE_VALUES] = {device, (int64_t)memory_bytes, major, minor,
                                            processors};
        dd_output_add(DD_RECORD_DEVICE, values, DD_DEVICE_VALUES, name);
    }
    return true;
}
