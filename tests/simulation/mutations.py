#!/usr/bin/env python3
"""Shows that the simulation can fail: it disables each rule of the protocol in turn, and requires
one of $SEEDS seeds to catch that. The code that disables a rule exists only in a copy of the sources.

Usage: tests/simulation/mutations.py [WORD], to try only the rules whose names have that word.
With --check it only verifies that each rule still matches its source file once."""

import os
import re
import subprocess
import sys
from pathlib import Path

from rules import RULES, Rule

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
SEEDS = int(os.environ.get("SEEDS", "20000"))
MUTANT_BINARY = "spyhop-simulation-mutant"


def insert_mutation(source: str, index: int, rule: Rule) -> str:
    """Replaces `rule.code`, whatever its whitespace, with code that disables the rule if $MUTANT is `index`."""
    pattern = r"\s+".join(re.escape(word) for word in rule.code.split())
    switch = f'std::env::var("MUTANT").is_ok_and(|index| index == "{index}")'
    switched, count = re.subn(pattern, lambda _: rule.switched.replace("OFF", switch), source)
    if count != 1:
        sys.exit(f"{rule.file} has the code for '{rule.name}' {count} times, not once")
    return switched


def build_sources() -> dict[str, bytes]:
    """Returns the files of the mutant by path. Its own version lets it share the target directory with other builds."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    files = {name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}
    files["Cargo.toml"] = re.sub(rb'(?m)^version = "(.*)"', rb'version = "\1-mutant"', files["Cargo.toml"], count=1)
    binary = b'[[bin]]\nname = "%b"'
    manifest = files["tests/simulation/Cargo.toml"]
    files["tests/simulation/Cargo.toml"] = manifest.replace(
        binary % b"spyhop-simulation", binary % MUTANT_BINARY.encode()
    )
    for index, rule in enumerate(RULES):
        files[rule.file] = insert_mutation(files[rule.file].decode(), index, rule).encode()
    return files


def build_mutant() -> None:
    copy = TARGET / "mutant"
    for name, content in build_sources().items():
        file = copy / name
        if not file.exists() or file.read_bytes() != content:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    command = [
        "cargo",
        "build",
        "--quiet",
        "--release",
        "--workspace",
        "--bin",
        MUTANT_BINARY,
        "--target-dir",
        str(TARGET),
    ]
    subprocess.run(command, cwd=copy, check=True)


def find_first_violation(mutant: str, seeds: range) -> tuple[int, str] | None:
    """Returns the first failing seed and its message. `mutant` is the index of the rule to disable, or `none`."""
    command = [str(TARGET / "release" / MUTANT_BINARY), str(seeds.start), str(len(seeds))]
    result = subprocess.run(command, env={**os.environ, "MUTANT": mutant}, capture_output=True, text=True, check=False)
    found = re.search(r"(?m)^seed (\d+): (.*)", result.stdout)
    if result.returncode and not found:
        sys.exit(f"the simulation itself failed:\n{result.stderr}")
    return (int(found[1]), found[2]) if found else None


def check_rule(index: int) -> tuple[bool, str]:
    """Returns whether a seed fails only with rule `index` disabled, and the text to report."""
    first = RULES[index].first_seed
    violation = find_first_violation(str(index), range(first, first + SEEDS))
    if violation is None:
        return False, f"NOT CAUGHT in {SEEDS} seeds"
    seed, message = violation
    if find_first_violation("none", range(seed, seed + 1)):
        return False, f"seed {seed} FAILS WITH THE RULE TOO: {message}"
    return True, f"seed {seed}: {message[:120]}"


def main() -> None:
    if sys.argv[1:] == ["--check"]:
        build_sources()
        return
    build_mutant()
    results = []
    for index, rule in enumerate(RULES):
        if "".join(sys.argv[1:2]) in rule.name:
            is_caught, detail = check_rule(index)
            results.append(is_caught)
            print(f"{rule.name}: {detail}", flush=True)
    print(f"{results.count(True)} passed, {results.count(False)} failed")
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
