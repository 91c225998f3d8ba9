"""circuit: the arithmetic that a model gets wrong in its head."""

from __future__ import annotations

from pydantic import Field

from ofa.agent.tools.base import Arguments, Tool, ToolResult
from ofa.checks.quantum import QubitOrder, describe_circuit


class CircuitArguments(Arguments):
    circuit: str = Field(min_length=1, description="OpenQASM 2, or a matrix with a row of numbers on each line")
    compare_to: str = Field(default="", description="a second one, to test for equivalence up to a global phase")
    order: QubitOrder = Field(default="little", description="of qubits in matrices: little (Qiskit) or big (textbooks)")


def circuit_tool() -> Tool:
    def run(arguments: CircuitArguments) -> ToolResult:
        text = describe_circuit(arguments.circuit, arguments.compare_to, arguments.order)
        return ToolResult(
            text, " ".join(line for line in text.split("\n") if line.startswith(("Unitary", "Equivalent")))
        )

    return Tool("circuit", "Compute a quantum circuit's matrix, and whether it is unitary.", CircuitArguments, run)
