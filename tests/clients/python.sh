# shellcheck shell=bash
# Runs Python with pinned packages. Source this file from the repository's root.

export PYTHONDONTWRITEBYTECODE=1

# Installs the packages in requirements/$1.txt under target/, unless they are there already.
install_python() {
  local requirements=tests/clients/requirements/$1.txt packages=$PWD/target/clients/$1
  if ! cmp -s "$requirements" "$packages/installed.txt"; then
    rm -rf "$packages"
    python3 -m pip install --quiet --disable-pip-version-check --no-deps \
      --target "$packages" --requirement "$requirements"
    cp "$requirements" "$packages/installed.txt"
  fi
}

# Runs Python with only the packages in requirements/$1.txt.
python_with() {
  install_python "$1"
  PYTHONPATH=$PWD/target/clients/$1 python3 -S "${@:2}"
}
