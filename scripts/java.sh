#!/bin/sh
# Builds the Java fixtures in tests/java if they are out of date, and prints the directory
# that holds their jars. Progress goes to stderr.
set -eu

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
sources=$root/tests/java
out=$root/target/java
stamp=$out/built
jars='eureka-server app-tomcat app-undertow caller dubbo plain-web http-clients nacos-subscriber self-registering'

require() {
    command -v "$1" >/dev/null 2>&1 && return
    echo "java.sh: $1 is not on PATH; the Java fixtures need $2" >&2
    exit 1
}

up_to_date() {
    [ -f "$stamp" ] || return 1
    for jar in $jars; do
        [ -f "$out/$jar.jar" ] || return 1
    done
    # Directories count too: their time is the only trace of a deleted file.
    [ -z "$(find "$sources" -newer "$stamp" ! -name '*.md')" ]
}

# Holds the lock until this script exits. The kernel drops it even if the script is killed.
lock() {
    exec 9>"$out/lock"
    if command -v flock >/dev/null 2>&1; then
        flock 9
    else
        require perl 'flock or perl to lock the build'
        perl -e 'use Fcntl ":flock"; flock(STDIN, LOCK_EX) or die "java.sh: flock: $!\n"' <&9
    fi
}

build() {
    echo 'java.sh: building the Java fixtures' >&2
    # Dated before the build, so that an edit made meanwhile causes another one.
    touch "$stamp.new"
    # Maven would keep packaging the leftovers of deleted sources.
    rm -rf "$out/build"
    MAVEN_OPTS=${MAVEN_OPTS:--Xmx256m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC} \
        mvn --batch-mode --no-transfer-progress --file "$sources/pom.xml" package >&2
    # A rename leaves the old file intact for any JVM that is running from it.
    for jar in $jars; do
        mv -f "$out/build/$jar/$jar.jar" "$out/$jar.jar"
    done
    mv -f "$stamp.new" "$stamp"
}

require java 'JDK 17 or newer'
if ! up_to_date; then
    require mvn 'Maven 3.6.3 or newer'
    mkdir -p "$out"
    lock
    up_to_date || build
fi
printf '%s\n' "$out"
