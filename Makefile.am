# One Makefile builds the tree. Each folder's module.am adds its sources and its tests.

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) $(ENGINE_CFLAGS) $(SERVER_CFLAGS) $(CHECK_CFLAGS)
# Contraction is off so that a row's bits never depend on how a loop was inlined or unrolled.
AM_CFLAGS = -std=gnu11 -pthread -ffp-contract=off -fno-math-errno $(SANITIZE) \
	-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wundef -Wvla
if WERROR
AM_CFLAGS += -Werror
endif
ARFLAGS = cr

noinst_LIBRARIES = libengine.a libserver.a
libengine_a_SOURCES =
libengine_a_LIBADD =
libserver_a_SOURCES =
check_LIBRARIES =
check_PROGRAMS =
bin_PROGRAMS =
TESTS = $(check_PROGRAMS)
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = CHANGELOG.md LICENSE bench pyproject.toml scripts

PRODUCT_LIBS = libcli.a libserver.a libengine.a $(SERVER_LIBS) $(ENGINE_LIBS) -lm
LDADD = libcheckmain.a $(PRODUCT_LIBS) $(CHECK_LIBS)

include engine/module.am
include engine/adapt/module.am
include engine/base/module.am
include engine/batch/module.am
include engine/checkpoint/module.am
include engine/eval/module.am
include engine/hub/module.am
include engine/kernels/module.am
include engine/model/module.am
include engine/sample/module.am
include engine/sched/module.am
include engine/text/module.am
include engine/train/module.am
include models/module.am
include proto/module.am
include server/module.am
include server/playground/module.am
include cli/module.am
include systemd/module.am
include tests/module.am

# For scripts/lint, which needs the quotes that a shell would take off.
print-cppflags:
	@: $(info $(AM_CPPFLAGS))
.PHONY: print-cppflags

EXTRA_DIST += $(addprefix debian/,changelog control copyright postinst postrm prerm rules source)
dist_doc_DATA = $(patsubst $(srcdir)/%,%,$(wildcard $(srcdir)/README.md $(srcdir)/docs/*.*))
examplesdir = $(docdir)/examples
dist_examples_DATA = docs/examples/alerts.yml docs/examples/nginx.conf
