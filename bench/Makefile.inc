check_PROGRAMS += bench/collectives
bench_collectives_SOURCES = bench/collectives.c
