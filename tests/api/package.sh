#!/bin/sh
# Installs a finished build and uses it, by the commands of docs/cpp.md: package.sh BUILD
set -eu

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
fail() { echo "$1" >&2; exit 1; }

sed -n '/^```sh$/,/^```$/p' docs/cpp.md | grep -v '^```' >"$scratch/commands"
next=0
run_next() {
  next=$((next + 1))
  command=$(sed -n "${next}p" "$scratch/commands")
  case $command in "$1"*) ;; *) fail "Expected $1 in docs/cpp.md, but found: $command" ;; esac
  echo "\$ $command"
  eval "$command"
}
installs_library() { grep -rqs libspotweld --include=cmake_install.cmake "$1"; }

# A second build would take minutes, so the fresh one is only configured.
BUILD=$scratch/fresh PREFIX=$scratch/first EXAMPLES=$scratch/examples
run_next 'cmake -S .'
installs_library "$BUILD" || fail "A plain build does not install the library."
for option in -DSPOTWELD_CPU=OFF -DSKBUILD=2; do
  rm -rf "$BUILD/src"
  cmake -DSPOTWELD_CPU=ON $option "$BUILD" >/dev/null
  ! installs_library "$BUILD" || fail "A build with $option installs the library."
done

BUILD=$1
run_next 'cmake --build'
run_next 'cmake --install'
mv "$PREFIX" "$scratch/moved here"
PREFIX="$scratch/moved here"

"$PREFIX/bin/spotweld-run" --version || fail "The installed runner does not start."
library=$(find "$PREFIX" -name libspotweld.so)
exported=$(nm --dynamic --defined-only --demangle "$library")
echo "$exported" | grep -q 'spotweld::cxx::compile' || fail "The library does not export compile."
! echo "$exported" | grep -v '^[^(<]* spotweld::cxx::\| spotweld_[a-z_]*$' || fail "Those symbols are not public."
! readelf --dynamic "$library" | grep -i 'NEEDED.*\(llvm\|python\|torch\)' ||
  fail "The library needs those."
! ldd "$library" | grep 'fmt\|hwy' | grep -vF "$PREFIX" || fail "Those are not the installed copies."
! grep -rh '^#include' "$PREFIX/include" | grep -v '<[a-z_.]*>\|"spotweld/[a-z_]*\.h"' ||
  fail "The headers include more than the standard library and each other."
! grep -rIl -e "$PWD" -e "$scratch" -e 'find_dependency\|INTERFACE_LINK_LIBRARIES' "$PREFIX" ||
  fail "Those files name this machine's folders, or another package."

export CXXFLAGS='-Wall -Wextra -pedantic-errors -Werror'
run_next 'cmake -S examples'
run_next 'cmake --build'
run_next 'ctest'
[ "$next" -eq "$(wc -l <"$scratch/commands")" ] || fail "docs/cpp.md has commands that did not run."

mkdir "$scratch/later"
printf '%s\n' 'cmake_minimum_required(VERSION 3.22)' 'project(later CXX)' \
  'find_package(spotweld 99 REQUIRED)' >"$scratch/later/CMakeLists.txt"
cmake -S "$scratch/later" -B "$scratch/later/build" -DCMAKE_PREFIX_PATH="$PREFIX" 2>&1 |
  grep -q 'version: [0-9]' || fail "A later major version was not refused by its number."
