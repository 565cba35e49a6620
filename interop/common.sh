# shellcheck shell=bash
# Set-up shared by interop/run, bench/run and .ci/run. Source it from the repository's root.

# Where the fixtures in crates/bursar-interop look for jars and classes.
java_dir=target/interop

# need COMMAND PACKAGE: installs the Debian package unless the command is already there.
need() {
  command -v "$1" >/dev/null && return
  echo "installing $2, for $1" >&2
  local root=()
  ((EUID == 0)) || root=(sudo)
  "${root[@]}" apt-get update -qq
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "$2" >/dev/null
}

# fetch_jars POM DIRECTORY: starts the directory afresh with the POM's jars, if the POM has changed.
fetch_jars() {
  cmp -s "$1" "$2/pom.xml" && return
  rm -rf "$2"
  mvn --batch-mode --quiet --file "$1" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$PWD/$2/lib"
  cp "$1" "$2"
}

# Fetches the jars and compiles the driver, each only if its sources have changed.
prepare_java() {
  need javac default-jdk-headless
  need mvn maven
  fetch_jars interop/pom.xml "$java_dir"
  fetch_jars interop/old/pom.xml "$java_dir/old"
  if ! diff -r interop/driver "$java_dir/driver" >/dev/null 2>&1; then
    rm -rf "$java_dir/classes" "$java_dir/driver"
    # BookKeeper's classes name annotations that it does not ship, hence -classfile.
    javac --release 17 -proc:none -Xlint:all,-classfile -Werror \
      -cp "$java_dir/lib/*" -d "$java_dir/classes" interop/driver/*.java
    cp interop/driver/log4j2.properties "$java_dir/classes"
    cp -r interop/driver "$java_dir"
  fi
}

# Gets a browser and a Prometheus. The latter is only unpacked: installing it would start a service.
prepare_monitoring() {
  need chromium chromium
  local home=target/interop-prometheus root=()
  [[ -x $home/usr/bin/prometheus ]] && return
  ((EUID == 0)) || root=(sudo)
  "${root[@]}" apt-get update -qq
  rm -rf "$home"
  mkdir -p "$home"
  (cd "$home" && apt-get download -qq prometheus && dpkg --extract prometheus_*.deb .)
}

# build_bursar PROFILE_DIR [CARGO_FLAG...]: builds the binary and tells the fixtures where it is.
build_bursar() {
  cargo build --package bursar "${@:2}"
  BURSAR_BINARY=$(realpath "${CARGO_TARGET_DIR:-target}/$1/bursar")
  export BURSAR_BINARY
}
