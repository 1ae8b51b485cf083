"""The `asyncbench` command."""

from asyncbench.cli.signals import SIGNALS


def main() -> None:
    # First of all, so that Ctrl-C during the imports leaves no traceback.
    SIGNALS.install()
    from asyncbench.cli.app import run_app

    raise SystemExit(run_app())


if __name__ == "__main__":
    main()
