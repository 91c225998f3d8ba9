"""The common boundary conditions. There are hundreds more, so only a near miss of one of these is an error."""

from __future__ import annotations

from rapidfuzz.distance import OSA

_COMMON = """advective alphatJayatillekeWallFunction alphatWallFunction calculated codedFixedValue
    compressible::alphatJayatillekeWallFunction compressible::alphatWallFunction constantAlphaContactAngle
    cyclic cyclicACMI cyclicAMI empty epsilonWallFunction
    epsilonmWallFunction externalTemperature externalWallHeatFluxTemperature
    fixedFluxPressure fixedGradient fixedMean fixedValue flowRateInletVelocity freestream freestreamPressure
    freestreamVelocity inletOutlet kLowReWallFunction kqRWallFunction mixed movingWallVelocity noSlip
    nutLowReWallFunction nutURoughWallFunction nutUSpaldingWallFunction nutUWallFunction nutkRoughWallFunction
    nutkWallFunction omegaWallFunction outletInlet overset partialSlip pressureInletOutletVelocity
    pressureInletVelocity prghPressure prghTotalPressure processor rotatingWallVelocity slip surfaceNormalFixedValue
    symmetry symmetryPlane totalPressure totalTemperature turbulentIntensityKineticEnergyInlet
    turbulentMixingLengthDissipationRateInlet turbulentMixingLengthFrequencyInlet uniformFixedValue waveTransmissive
    wedge zeroGradient"""
_NAMES = _COMMON.split()


def intended_condition(name: str) -> str:
    """Return the common condition that the name is a misspelling of, or an empty string."""
    near = (known for known in _NAMES if OSA.distance(name.lower(), known.lower()) <= 1)
    return "" if name in _NAMES else next(near, "")
