"""The `asyncbench` command."""

from asyncbench.cli.process import SIGNALS, Exit


def main() -> None:
    # First of all, so that Ctrl-C during the imports leaves no traceback.
    SIGNALS.install()
    try:
        from asyncbench.cli.app import run_app

        raise SystemExit(run_app())
    except KeyboardInterrupt:
        raise SystemExit(Exit.INTERRUPTED) from None
    finally:
        SIGNALS.ignore()


if __name__ == "__main__":
    main()
