"""ofa build: build the image."""

from __future__ import annotations

import argparse

from ofa.cli.parser import Parser, path


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--source", type=path, metavar="DIR", help="a checkout (default: here, or else the installed package)")
    add("--output", type=path, metavar="DIR", help="default: the checkout's build, or else $OFA_ROOT")
    add("--config", type=path, metavar="FILE", help="bake in these collections, and the prompts beside the file")
    add("--weights", type=path, metavar="DIR", help="bake in this folder of models")
    add("--only-vscode", action="store_true", help="build only the VS Code extension")
    add("--gpu", choices=("auto", "cuda", "rocm", "cpu"), default="auto")
    add("--base", default="docker://debian:bookworm-slim", metavar="URI", help="a Debian base image")
    add("--compression", choices=("gzip", "lz4", "zstd"), default="gzip", help="only gzip mounts everywhere")


def run(arguments: argparse.Namespace) -> int:
    from ofa.host.build.image import BuildOptions, build  # only a build needs spython

    build(BuildOptions(**{name: getattr(arguments, name) for name in BuildOptions._fields}))
    return 0
