/* NVTX ranges, and the sizes that NCCL attaches to its own. */
#ifndef DD_PROFILE_INJECT_NVTX_H
#define DD_PROFILE_INJECT_NVTX_H

/* For the child of a fork. */
void dd_nvtx_forget(void);

#endif
