"""The circuit tool, which does the matrix arithmetic that a model gets wrong by itself."""

from __future__ import annotations

from pydantic import Field

from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.agent.tools.registry import ToolContext, provides_tools
from ofa.checks.quantum import QubitOrder, describe_circuit


class CircuitArguments(Arguments):
    circuit: str = Field(min_length=1, description="OpenQASM 2, or a matrix with a row of numbers on each line")
    compare_to: str = Field(default="", description="a second one, to test for equivalence up to a global phase")
    order: QubitOrder = Field(default="little", description="of qubits in matrices: little (Qiskit) or big (textbooks)")


def _run(arguments: CircuitArguments) -> ToolResult:
    text = describe_circuit(arguments.circuit, arguments.compare_to, arguments.order)
    return ToolResult(text, " ".join(line for line in text.split("\n") if line.startswith(("Unitary", "Equivalent"))))


CIRCUIT = Tool("circuit", "Compute a quantum circuit's matrix, and whether it is unitary.", CircuitArguments, _run)


@provides_tools(order=100)
def circuit_tool(_: ToolContext) -> list[Tool]:
    return [CIRCUIT]
