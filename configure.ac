AC_INIT([catd], [0.1.0])
AC_CONFIG_SRCDIR([engine/engine.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB
AC_SYS_LARGEFILE

PKG_CHECK_MODULES([ENGINE],
    [jansson openblas libpcre2-8 libutf8proc libcurl libcrypto libuv])
PKG_CHECK_MODULES([SERVER], [libmicrohttpd libsystemd inih])
PKG_CHECK_MODULES([CHECK], [check])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AM_CONDITIONAL([WERROR], [test "$enable_werror" = yes])

AC_ARG_WITH([sanitizers],
    [AS_HELP_STRING([--with-sanitizers=LIST], [build with -fsanitize=LIST])],
    [SANITIZE="-fsanitize=$withval -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZE])

AM_CONDITIONAL([CROSS_COMPILING], [test "$cross_compiling" = yes])
AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([AARCH64], [test "$host_cpu" = aarch64])

m4_foreach_w([file], [config.json model.safetensors tokenizer.json],
    [AC_CONFIG_LINKS([models/demo/]file[:models/demo/]file)])
m4_foreach_w([file], m4_esyscmd_s([echo models/adapters/*.safetensors]),
    [AC_CONFIG_LINKS(file:file)])
AC_CONFIG_FILES([Makefile])
AC_OUTPUT
