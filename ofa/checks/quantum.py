"""A circuit's matrix, its unitarity, and equivalence up to a phase, by Qiskit."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ofa.checks.environment import CheckEnvironment, read_text
from ofa.checks.registry import CheckDefinition
from ofa.checks.results import CannotCheckError, Finding, Result, collect_findings
from ofa.common.errors import OfaError

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

QubitOrder = Literal["little", "big"]
MAX_QUBITS = 10
_MAX_SHOWN_QUBITS = 4
_MAX_DECLARED_BITS = 100_000
_TOLERANCE = 1e-6
_ORDERS = {
    "little": "little-endian, as in Qiskit: q[0] is the rightmost bit of |q1 q0> and the last factor of a product",
    "big": "big-endian, as in Cirq and most textbooks: q[0] is the leftmost bit of |q0 q1> and the first factor",
}


class CircuitError(OfaError):
    """A circuit or a matrix cannot be read."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


def check_qasm(path: Path, environment: CheckEnvironment) -> Iterator[Result]:
    def findings() -> Iterator[Finding]:
        try:
            _circuit(read_text(path, environment))
        except CircuitError as error:
            yield Finding(path, error.line, str(error))

    yield collect_findings("OpenQASM 2", path, findings())


def describe_circuit(first: str, second: str, order: QubitOrder) -> str:
    """Report the first's matrix and unitarity, and whether it is equivalent to the second if that is given.

    Each is OpenQASM 2, or a matrix with a row on each line.
    """
    import numpy as np

    operator = _operator(first, order)
    size = len(operator.data)
    deviation = np.abs(operator.data.conj().T @ operator.data - np.eye(size)).max()
    verdict = "yes" if deviation < _TOLERANCE else "NO"
    lines = [f"Qubit order: {_ORDERS[order]}.", f"Unitary: {verdict} (largest entry of U†U - I: {deviation:.1e})."]
    if operator.num_qubits <= _MAX_SHOWN_QUBITS:
        lines += ["Matrix, in which column j is the image of basis state j:"]
        lines += ["  ".join(map(_format_complex, row)) for row in operator.data]
    if second:
        lines.append(_comparison(operator, _operator(second, order)))
    return "\n".join(lines)


def _comparison(first: Any, second: Any) -> str:
    import numpy as np

    if first.dim != second.dim:
        return f"Equivalent: NO. They act on {first.num_qubits} and {second.num_qubits} qubits."
    if first.equiv(second, atol=_TOLERANCE):
        phase = np.angle(np.vdot(second.data, first.data)) / np.pi
        return f"Equivalent up to a global phase: yes. The first is exp({round(phase, 6) + 0:g} pi i) times the second."
    if first.equiv(second.reverse_qargs(), atol=_TOLERANCE):
        return "Equivalent up to a global phase: NO, but they would be with the qubit order of one reversed."
    return "Equivalent up to a global phase: NO."


def _operator(source: str, order: QubitOrder) -> Any:
    from qiskit.exceptions import QiskitError
    from qiskit.quantum_info import Operator

    if not re.search(r"\bqreg\b|OPENQASM", source):
        return Operator(_matrix(source))
    if "qelib1.inc" not in source:  # models leave it out
        source = 'include "qelib1.inc";' + re.sub(r"OPENQASM 2\.0;", "", source)
    circuit = _circuit(source).remove_final_measurements(inplace=False)
    if not 0 < circuit.num_qubits <= MAX_QUBITS:
        raise CircuitError(f"The circuit has {circuit.num_qubits} qubits. Give one of 1 to {MAX_QUBITS}.")
    try:
        operator = Operator(circuit)
    except QiskitError as error:
        raise CircuitError(f"It has no matrix: {error.message}. Leave out measure, reset and if.") from None
    return operator.reverse_qargs() if order == "big" else operator


def _circuit(source: str) -> QuantumCircuit:
    from qiskit import qasm2

    if re.search(r"OPENQASM\s+3", source):
        raise CannotCheckError("Only OpenQASM 2 is read.")
    if sum(map(float, re.findall(r"[qc]reg[^;]*?\[\s*(\d+)", source))) > _MAX_DECLARED_BITS:
        raise CannotCheckError(f"It declares over {_MAX_DECLARED_BITS:,} bits.")
    try:
        return qasm2.loads(source, include_path=(), custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS)
    except qasm2.QASM2ParseError as error:
        if "include search path" in error.message:  # none is given, so that Qiskit opens no file
            raise CannotCheckError("It includes a file other than qelib1.inc.") from None
        location = re.match(r"<input>:(\d+),\d+: (.*)", error.message)
        raise CircuitError(location[2] if location else error.message, int(location[1]) if location else 0) from None


def _matrix(source: str) -> list[list[complex]]:
    rows = [re.findall(r"[^\s,\[\]]+", row) for row in re.split(r"[\n;\]]", source)]
    try:
        matrix = [[complex(entry.replace("i", "j")) for entry in row] for row in rows if row]
    except ValueError:
        raise CircuitError("Give OpenQASM 2 with a qreg, or rows of numbers such as 0.70710678 and 1-0.5j.") from None
    if len(matrix) not in [2 << n for n in range(MAX_QUBITS)] or any(len(row) != len(matrix) for row in matrix):
        raise CircuitError("The matrix must be square, with 2, 4, 8 ... rows. Write a+bj without spaces.")
    return matrix


def _format_complex(value: complex) -> str:
    real, imaginary = round(value.real, 4) + 0, round(value.imag, 4) + 0
    return f"{real:g}{imaginary:+g}j" if real and imaginary else f"{imaginary:g}j" if imaginary else f"{real:g}"


CHECK = CheckDefinition("OpenQASM 2", lambda path, _: path.suffix == ".qasm", check_qasm)
