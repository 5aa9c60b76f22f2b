import subprocess
import sys

LOOKS_FOR_PANDAS = """
import importlib.metadata, importlib.util, sys
from inferprof.startup import start_quickly
start_quickly()
import pyarrow
print(importlib.util.find_spec("pandas"), len(pyarrow.array([1])), "pandas" in sys.modules)
print(importlib.metadata.version("pyarrow") == pyarrow.__version__)
"""


def test_in_our_own_processes_pandas_is_simply_not_installed():
    run = subprocess.run([sys.executable, "-c", LOOKS_FOR_PANDAS], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("None 1 False\nTrue\n", "")


def test_the_viewer_s_first_page_waits_for_neither_numpy_nor_arrow():
    script = "import sys, inferprof.web.app; print({'numpy', 'pyarrow'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "set()\n"
