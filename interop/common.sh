# shellcheck shell=bash
# Set-up shared by interop/run, bench/run and .ci/run. Source it from the repository's root.

# Where the fixtures in crates/bursar-interop look for jars and classes.
java_dir=target/interop

# need COMMAND PACKAGE: installs the Debian package unless the command is already there.
need() {
  command -v "$1" >/dev/null || install_packages "$2"
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install_packages() {
  echo "installing $*" >&2
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "$@" >/dev/null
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

# unpack DIRECTORY PACKAGE...: gets Debian packages' files, since installing them starts services.
unpack() {
  [[ -d $1 ]] && return
  local package
  as_root apt-get update -qq
  rm -rf "$1.part"
  mkdir -p "$1.part"
  (cd "$1.part" && apt-get download -qq "${@:2}")
  for package in "$1.part"/*.deb; do
    dpkg --extract "$package" "$1.part"
  done
  mv "$1.part" "$1"
}

# Gets a browser and a Prometheus.
prepare_monitoring() {
  need chromium chromium
  unpack target/interop-prometheus prometheus
}

# Gets MIT's KDC, and points Kerberos, in this shell and its children, at a directory where the
# fixture will describe it.
prepare_kdc() {
  if [[ ! -d target/kdc ]] || ! command -v kinit >/dev/null; then
    install_packages krb5-user libverto1
  fi
  unpack target/kdc krb5-kdc krb5-admin-server
  BURSAR_KERBEROS_DIR=$(mktemp -d)
  trap 'rm -rf "$BURSAR_KERBEROS_DIR"' EXIT
  export BURSAR_KERBEROS_DIR KRB5RCACHEDIR=$BURSAR_KERBEROS_DIR
  export KRB5_CONFIG=$BURSAR_KERBEROS_DIR/krb5.conf KRB5CCNAME=FILE:$BURSAR_KERBEROS_DIR/cache
}

# build_bursar PROFILE_DIR [CARGO_FLAG...]: builds the binary and tells the fixtures where it is.
build_bursar() {
  cargo build --package bursar "${@:2}"
  BURSAR_BINARY=$(realpath "${CARGO_TARGET_DIR:-target}/$1/bursar")
  export BURSAR_BINARY
}
