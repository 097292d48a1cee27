import importlib
import sys

SUITES = ("speed", "solvers", "scaling")

arguments = sys.argv[1:]
suite = arguments.pop(0) if arguments and arguments[0] in SUITES else "speed"
importlib.import_module(f"benchmarks.{suite}").main(arguments)
