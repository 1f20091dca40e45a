# DD_FIND_CUPTI
# Looks for CUPTI's headers, and for those of the CUDA runtime that they include. Sets the
# conditional HAVE_CUPTI, CUPTI_CFLAGS, and CUPTI_LIBRARY_DIR, the last resort of a process that
# has no libcupti of its own.
AC_DEFUN([DD_FIND_CUPTI], [
AC_ARG_WITH([cupti], [AS_HELP_STRING([--with-cupti=DIR],
  [record GPUs with the CUPTI in DIR: a CUDA toolkit, a conda environment, or the nvidia/ folder of
   NVIDIA's wheels @<:@default: search@:>@])], [], [with_cupti=search])

AS_CASE([$with_cupti],
  [no], [dd_roots=],
  [yes|search], [
    dd_nvcc=$(command -v nvcc)
    dd_wheels=$(${PYTHON:-python3} -c 'import nvidia; print(*nvidia.__path__)' 2>/dev/null)
    # PyTorch's wheels lack some of the runtime's headers, but Triton's has a whole set.
    dd_triton=$(${PYTHON:-python3} -c 'import importlib.util as u; print(u.find_spec("triton").origin)' 2>/dev/null)
    dd_roots="$CUDA_HOME $CUDA_PATH ${dd_nvcc%/bin/nvcc} /usr/local/cuda $dd_wheels $CONDA_PREFIX"
    dd_roots="$dd_roots ${dd_triton:+${dd_triton%/*}/backends/nvidia} /usr"],
  [dd_roots=$(cd "$with_cupti" 2>/dev/null && pwd)])

AC_MSG_CHECKING([for CUPTI])
have_cupti=no
dd_saved_CPPFLAGS=$CPPFLAGS
for dd_root in $dd_roots; do
  CUPTI_CFLAGS= CUPTI_LIBRARY_DIR= dd_header=
  for dd_part in . extras/CUPTI targets/$host_cpu-linux targets/sbsa-linux cu13 cuda_cupti \
                 cuda_runtime cuda_nvcc ../cuda_runtime ../cuda_nvcc; do
    dd_folder=$(cd "$dd_root/$dd_part" 2>/dev/null && pwd) || continue
    test -f "$dd_folder/include/cupti_activity.h" && dd_header=yes
    test -d "$dd_folder/include" && test "$dd_folder" != /usr &&
      CUPTI_CFLAGS="$CUPTI_CFLAGS -isystem $dd_folder/include"
    for dd_library in "$dd_folder"/lib*/libcupti.so.1?; do
      test -f "$dd_library" && CUPTI_LIBRARY_DIR=${dd_library%/*}
    done
  done
  test -n "$dd_header" || continue
  CPPFLAGS="$dd_saved_CPPFLAGS $CUPTI_CFLAGS"
  AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <cupti.h>]],
                                     [[return sizeof(CUpti_ActivityKernel9);]])],
                    [have_cupti=$dd_root; break])
done
CPPFLAGS=$dd_saved_CPPFLAGS
AC_MSG_RESULT([$have_cupti])

AS_IF([test "$have_cupti" = no], [
  CUPTI_CFLAGS= CUPTI_LIBRARY_DIR=
  AS_CASE([$with_cupti],
    [no|search], [AC_MSG_NOTICE([without CUPTI, daydream-profile records only the host side])],
    [AC_MSG_ERROR([no usable CUPTI 12 or 13 for --with-cupti=$with_cupti. It needs the headers of the CUDA runtime too: the wheels nvidia-cuda-cupti, -runtime and -crt (-nvcc-cu12 for CUDA 12), or conda-forge's cuda-cupti-dev and cuda-cudart-dev])])])
AC_SUBST([CUPTI_CFLAGS])
AC_SUBST([CUPTI_LIBRARY_DIR])
AM_CONDITIONAL([HAVE_CUPTI], [test "$have_cupti" != no])
])
