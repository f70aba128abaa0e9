"""Records OpenSearch's results for generated dates and texts, as JSON lines."""

import argparse
import json
import random
from pathlib import Path

import analyzers
import formats
import scripts
import words
from opensearch import OpenSearch

SUITES = {
    "analyzers": analyzers.cases,
    "formats": formats.cases,
    "scripts": scripts.cases,
    "words": words.cases,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="a running OpenSearch")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample", action="store_true", help="record only a few cases")
    parser.add_argument("--only", choices=SUITES, help="record only one suite")
    parser.add_argument(
        "--index", default="pawl-recording", help="an index to replace and delete"
    )
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    server = OpenSearch(options.url, options.index)
    try:
        for name in [options.only] if options.only else SUITES:
            cases = SUITES[name](server, random.Random(options.seed), options.sample)
            lines = [
                json.dumps(it, ensure_ascii=False, separators=(",", ":"))
                for it in cases
            ]
            (options.directory / f"{name}.jsonl").write_text(
                "\n".join(lines) + "\n", "utf-8"
            )
    finally:
        server.delete_index()


if __name__ == "__main__":
    main()
