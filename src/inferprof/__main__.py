from inferprof.startup import start_quickly


def run() -> None:
    start_quickly()
    from inferprof.cli.app import main

    main()


if __name__ == "__main__":
    run()
