import gc
import signal


def run() -> None:
    # Before a command starts and after it ends, Ctrl-C has nothing to tidy up or to report.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from fakecluster.cli.main import main

    try:
        main()
    finally:
        gc.freeze()  # or Python would walk all of Ray's modules before it exits


if __name__ == "__main__":
    run()
