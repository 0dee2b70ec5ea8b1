"""Report the hardware and back ends, and how to fix what is wrong.

The exit status is 1 if there is a problem. An optional back end that is absent is not one.
"""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(arguments: Namespace) -> int:
    from world360.engine.diagnosis import diagnose

    problems = 0
    for name, verdict in diagnose():
        print(f"{verdict.state:<8}{name:<9}{verdict.detail}", flush=True)
        if verdict.fix:
            print(f"{'':<17}{'Fix' if verdict.state == 'problem' else 'To add it'}: {verdict.fix}")
        problems += verdict.state == "problem"
    print(f"\nProblems: {problems or 'none'}")
    return int(problems > 0)
