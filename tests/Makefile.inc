# Unit suites: every file of tests/unit/ registers itself with the one runner.
if HAVE_CHECK
check_PROGRAMS += tests/unit-tests
TESTS += tests/unit-tests
endif
tests_unit_tests_LDADD = $(LDADD) $(CHECK_LIBS) $(IGRAPH_LIBS)
tests_unit_tests_SOURCES = tests/unit/suite.c tests/unit/suite.h
tests_unit_tests_SOURCES += tests/unit/base_test.c

AM_TESTS_ENVIRONMENT = export DAYDREAM_BUILD='$(abs_builddir)' DAYDREAM_SOURCE='$(abs_srcdir)' \
	DAYDREAM_CORPUS="$${DAYDREAM_CORPUS:-$(abs_srcdir)/../shared/corpus}";
