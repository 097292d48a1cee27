"""What mypy accepts and rejects in users' code. All cases share one run."""

import re
import subprocess
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = Path(__file__).parent / "examples"
HEADER = """\
from functools import partial
from typing import assert_type
from torch import Tensor
from silva_operators import *
from silva_presets_graph import *
from silva_presets_molecular import *
from silva_presets_vision import *
from silva_solvers import SolverResult
from user_modules import *
x: Tensor
flag: bool
complex_: SimplicialComplex
""".splitlines()

ROLES = ("local", "global", "self")
LAYER_ARGUMENTS = dict(zip(ROLES, ("local", "global_term", "self_term"), strict=True))
HOSTS = {
    "layer": lambda role, value: f"SILVALayer(4, 8, {LAYER_ARGUMENTS[role]}={value})",
    "network": lambda role, value: f"SILVAGraphNetwork(4, 8, 2, {LAYER_ARGUMENTS[role]}={value})",
    "cortex": lambda role, value: f"SILVACortexLayer(4, 8, {role}_terms={value})",
}
FORMS = {
    "instance": "{}(8)",
    "list": "[{}(8)]",
    "mixed list": "[Neighbours(8), {}(8)]",
    "list with a name": "['none', {}(8), None]",
    "tuple": "(Neighbours(8), {}(8))",
    "class": "{}",
    "lambda": "lambda width: {}(width)",
    "partial": "partial({})",
    "list of factories": "[Neighbours, {}]",
}
RIGHT = {
    "local": "Neighbours NeedsEdges NeedsBonds GraphLocal GraphAttentionLocal TopKLocal "
    "DynamicChannelLocal",
    "global": "Neighbours Whole NeedsBatch MeanFieldGlobal StaticMeanFieldGlobal "
    "GatedMeanFieldGlobal TopKGlobalAttention ChannelSelfAttentionGlobal "
    "MultiHeadChannelAttentionGlobal StaticChannelGlobal",
    "self": "Neighbours Whole Rows SelfInteraction",
}
# A self term is passed nothing but the signal, so its optional arguments are free.
ALWAYS_WRONG = "WrongReturn WrongSignal WrongArgument ExtraArgument"
WRONG = dict.fromkeys(ROLES, f"{ALWAYS_WRONG} WrongOptionalArgument WrongKeyword")
WRONG["self"] = ALWAYS_WRONG

NETWORKS = {
    "SILVAGraphPresetNetwork(4, 8, 2)(x": "SILVANetworkOutput",
    "SILVAGraphNetwork(4, 8, 2)(x": "SILVANetworkOutput",
    "SILVAVisionVectorClassifier(4, 8, 2)(x": "SILVANetworkOutput",
    "SILVAConvVisionClassifier()(x": "SILVANetworkOutput",
    "SILVAImageCortexClassifier()(x": "SILVACortexOutput",
    "SILVAFeatureMapClassifier()(x": "SILVANetworkOutput",
    "SILVACortexNetwork([])(x": "SILVACortexOutput",
    "SILVAMolecularRegressor()(x=x": "SILVANetworkOutput",
    "SILVAMolecularNetwork(4, 2, 1)(x=x": "SILVANetworkOutput",
    "SILVASimplicialNetwork(4, 8, 2)(x, complex_": "SILVANetworkOutput",
}
LAYERS = [
    "SILVALayer(4, 8)(x",
    "SILVAGraphPresetLayer(4)(x",
    "SILVAVisionVectorLayer(4)(x",
    "SILVACortexLayer(4, 8)(x",
    "SILVAMolecularLayer(8)(x",
    "SILVASimplicialLayer(4)(x, complex_",
]


def branch_lines(modules, host, role, form):
    return [HOSTS[host](role, FORMS[form].format(name)) for name in modules[role].split()]


def return_lines(call):
    if call in LAYERS:
        flags, rich = ["return_result"], "SolverResult[Tensor]"
    else:
        flags, rich = ["return_state", "return_results"], NETWORKS[call]
    types = {"False": "Tensor", "True": rich, "flag": f"Tensor | {rich}"}
    lines = [f"assert_type({call}), Tensor)"]
    lines += [f"assert_type({call}, {f}={v}), {t})" for f in flags for v, t in types.items()]
    return [*lines, f"assert_type({call}, {', '.join(f'{f}=True' for f in flags)}), {rich})"]


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """mypy's messages, by the text of a generated line or the name of an example file."""
    lines = list(HEADER)
    for modules, *case in product((RIGHT, WRONG), HOSTS, ROLES, FORMS):
        lines += branch_lines(modules, *case)
    for call in (*NETWORKS, *LAYERS):
        lines += return_lines(call)
    grid = tmp_path_factory.mktemp("typing") / "grid.py"
    grid.write_text("\n".join(lines))
    cache = ROOT / ".mypy_cache" / "examples"
    command = ["mypy", "--follow-imports=silent", f"--cache-dir={cache}", "--no-pretty"]
    run = subprocess.run(
        [sys.executable, "-m", *command, grid, *EXAMPLES.glob("*.py")],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
    )
    assert run.returncode == 1, run.stdout + run.stderr
    found = defaultdict(list)
    for name, line, message in re.findall(r"(\w+)\.py:(\d+): error: (.*)", run.stdout):
        found[lines[int(line) - 1] if name == "grid" else name].append(f"{line}: {message}")
    assert not found.keys() & HEADER
    return dict(found)


@pytest.mark.parametrize("example", ["user_modules", "accepted", "rejected"])
def test_examples(errors, example):
    assert errors.get(example, []) == []


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("form", FORMS)
def test_right_modules_are_accepted(errors, host, form):
    lines = [line for role in ROLES for line in branch_lines(RIGHT, host, role, form)]
    assert [line for line in lines if line in errors] == []


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("form", FORMS)
def test_wrong_modules_are_rejected(errors, host, form):
    lines = [line for role in ROLES for line in branch_lines(WRONG, host, role, form)]
    mismatch = re.compile(r"\[(arg-type|list-item|return-value)]")
    assert [line for line in lines if not mismatch.search(str(errors.get(line)))] == []


@pytest.mark.parametrize("call", [*NETWORKS, *LAYERS], ids=lambda call: call.split("(")[0])
def test_flags_decide_the_return_type(errors, call):
    assert {line: errors[line] for line in return_lines(call) if line in errors} == {}
